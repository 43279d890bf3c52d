// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Takes a sample of the current thread, whatever triggered it: the walk's platform in the kernel.
#pragma once

#include "native.bpf.h"
#include "processes.bpf.h"
#include "rbpf/walk/tags.h"
#include "rbpf/walk/thread.h"

const volatile struct walk_tag tags[WALK_MAX_TAGS] = {};

WALK_PLATFORM struct walker* walker_of(uint64_t handle) {
  const uint32_t index = handle;
  return bpf_map_lookup_elem(&walkers, &index);
}

WALK_PLATFORM struct walk_bucket* walk_bucket_of(const struct walker* w, uint64_t hash) {
  (void)w;
  const uint32_t index = hash % WITNESS_BUCKETS;
  return bpf_map_lookup_elem(&witnesses, &index);
}

WALK_PLATFORM long walk_emit(struct walker* w, void* records, uint64_t size) {
  return emit(records, size, w->news & WALK_YOUNG_NEWS);
}

WALK_INLINE void count_loss(uint64_t occurrences, uint64_t weight) {
  struct walk_counters* counters = own_counters();
  if (!counters) return;
  counters->lost_samples += occurrences;
  counters->lost_weight += weight;
}

WALK_INLINE uint64_t thread_pointer_of(struct task_struct* task) {
#ifdef __TARGET_ARCH_arm64
  return BPF_CORE_READ(task, thread.uw.tp_value);
#else
  return BPF_CORE_READ(task, thread.fsbase);
#endif
}

// An exec comes before libruby is mapped, and a dlopen may come at any time.
WALK_INLINE void ask_for_ruby(struct walker* w, struct process* process, struct task_struct* task) {
  const uint64_t code_pages = BPF_CORE_READ(task, mm, exec_vm);
  walk_begin(w, code_pages == process->code_pages ? WALK_NOT_ATTACHED : WALK_NEW_CODE);
  if (code_pages != process->code_pages) w->news = WALK_YOUNG_NEWS;
  process->code_pages = code_pages;
}

WALK_INLINE void walk_current(uint32_t handle, struct walker* w, const struct process* process,
                              struct task_struct* task) {
  walk_begin(w, process->has_exited ? WALK_EXITING : WALK_OUTSIDE_RUBY);
  const struct walk_layout* layout = bpf_map_lookup_elem(&layouts, &process->vm.layout_index);
  if (!layout || process->has_exited) return;
  w->view.layout = *layout;
  w->vm = process->vm;
#define COPY(name) w->view.layout.name = w->vm.name;
  WALK_BUILD_FIELDS(COPY)
#undef COPY
  if (w->sample.trigger == WALK_BY_VM) {
    w->vm.zjit_entry = w->view.layout.frame_jit_return = w->view.layout.leaf_may_be_stale = 0;
  }
  w->max_depth = max_depth;
  w->entry_mark = unwinds_native ? WALK_ENTRY_MARK : 0;
  const struct walk_history* history = walk_history_of(w);
  for (unsigned i = 0; i < 128; i += 4) walk_prefetch(&history->frames[i]);
  walk_context(handle, walk_context_of(handle, w, thread_pointer_of(task)));
  if (!tags[0].name) return;
  for (unsigned i = 0; i < WALK_MAX_TAGS; i++) w->tags[i] = (struct walk_tag){tags[i].name, tags[i].is_in_fiber};
  walk_note_tags(handle);
}

// Old code can wait, but not past the process's exit, which comes unannounced. So it waits for at most a 128th of the
// time that the process has been sampled, which bounds the share of samples that an exit can leave without a name.
WALK_INLINE void weigh_news(struct walker* w, struct process* process, uint64_t next_sample_ns) {
  if (!process->first_sample_ns) process->first_sample_ns = w->sample.time_ns;
  if (w->news && !process->news_ns) process->news_ns = w->sample.time_ns;
  if (!process->news_ns) return;
  const uint64_t patience = (w->sample.time_ns - process->first_sample_ns) / 128;
  if (next_sample_ns - process->news_ns > patience) w->news |= WALK_YOUNG_NEWS;
  if (w->news & WALK_YOUNG_NEWS) process->news_ns = 0;
}

// Null unless the current thread's process is followed.
WALK_INLINE struct process* current_process(void) {
  const uint32_t kernel_pid = bpf_get_current_pid_tgid() >> 32;
  return bpf_map_lookup_elem(&processes, &kernel_pid);
}

WALK_INLINE int is_attached(const struct process* process) { return process->attached_id == process->id; }

// Walks the current thread, with a walker that nothing else can be using now. The caller then says what the sample
// stands for, may add notes, and must call send_sample.
WALK_INLINE void fill_sample(uint32_t handle, struct walker* w, struct process* process, enum walk_trigger trigger) {
  for (unsigned i = 0; i < offsetof(struct walker, fibers[1]); i += 64) walk_prefetch((const char*)w + i);
  for (unsigned i = 0; i < 512; i += 64) walk_prefetch((const char*)&w->sample + i);
  const uint64_t ids = bpf_get_current_pid_tgid();
  struct task_struct* task = (struct task_struct*)bpf_get_current_task();
  w->sample.trigger = trigger;
  w->sample.time_ns = bpf_ktime_get_ns();
  w->sample.process = process->id;
  // Lane 0 is for walks in user space.
  w->sample.lane = (handle + 1) * WALK_LANES_PER_CPU + (ids >> 32) % WALK_LANES_PER_CPU;
  w->sample.tid = pid_level ? visible_id(task) : (uint32_t)ids;
  if (is_attached(process)) {
    walk_current(handle, w, process, task);
  } else {
    ask_for_ruby(w, process, task);
  }
  if (!w->has_name) {
    bpf_get_current_comm(w->sample.thread_name, 16);
    w->name_key = 0;
  }
}

WALK_INLINE uint32_t handle_of(const struct walker* w) { return w->sample.lane / WALK_LANES_PER_CPU - 1; }

// Where the number of walks is limited, a very deep one counts for several.
WALK_INLINE uint64_t extra_walks(const struct walker* w) { return w->depth / 256; }

WALK_INLINE void send_sample(struct walker* w, struct process* process) {
  if (unwinds_native) send_native_stack(handle_of(w));
  // Only a timer is sure to come again.
  weigh_news(w, process, w->sample.time_ns + (w->sample.trigger == WALK_BY_TIMER ? w->sample.weight : 1000000000));
  if (discovers && w->news & WALK_YOUNG_NEWS && !is_time_to_wake(process, w->sample.time_ns)) w->news = 0;
  walk_flush(w, WALK_SAMPLE);
  if (w->is_lost) count_loss(w->sample.occurrences, w->sample.weight);
}
