// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Threads that are off their CPU. A stack can be walked only as the thread leaves, before it is known for how long.
// So each is, up to a rate; past that, only those that leave just before a tick, and user space reads the others.
#pragma once

#include "gvl.bpf.h"

enum { WALKS_PER_TICK = 20, WALK_BURST = 100, TASK_IS_EXITING = 4 };

uint64_t tick_ns = 0;     // 0 except while sampling
uint64_t settled_ns = 0;  // up to when user space has booked the absences that go on

// By tid. The threads of a process that was dismissed are never deleted, and in the end make way.
MAP(threads, BPF_MAP_TYPE_LRU_HASH, MAX_THREADS, struct thread);

WALK_INLINE uint32_t id_of(struct task_struct* task) {
  return pid_level ? visible_id(task) : (uint32_t)BPF_CORE_READ(task, pid);
}

WALK_INLINE struct process* ruby_of(struct task_struct* task) {
  const uint32_t kernel_pid = BPF_CORE_READ(task, tgid);
  struct process* process = kernel_pid ? bpf_map_lookup_elem(&processes, &kernel_pid) : 0;
  return process && is_attached(process) ? process : 0;
}

WALK_INLINE struct thread* thread_of(struct task_struct* task, const struct process* process) {
  const uint32_t tid = id_of(task);
  struct thread* thread = bpf_map_lookup_elem(&threads, &tid);
  if (thread && thread->absence.process == process->id) return thread;
  if (BPF_CORE_READ(task, flags) & TASK_IS_EXITING) return 0;
  const struct thread fresh = {.absence = {.tid = tid, .process = process->id}};
  bpf_map_update_elem(&threads, &tid, &fresh, BPF_ANY);
  return bpf_map_lookup_elem(&threads, &tid);
}

WALK_INLINE int can_run(struct task_struct* task) {
  const struct task_struct___before_5_14* old = (const void*)task;
  return bpf_core_field_exists(task->__state) ? BPF_CORE_READ(task, __state) == 0 : BPF_CORE_READ(old, state) == 0;
}

WALK_INLINE uint64_t price_of_walk(uint64_t tick) {
  return (timer_period > tick ? timer_period : tick) / WALKS_PER_TICK;
}

// Returns whether the current thread, which leaves its CPU, is to be walked.
WALK_STEP leave(uint64_t now, uint64_t tick, uint64_t is_preempted) {
  struct task_struct* task = (struct task_struct*)bpf_get_current_task();
  const struct process* process = ruby_of(task);
  struct thread* thread = process ? thread_of(task, process) : 0;
  if (!thread) return 0;
  thread->absence.woken_ns = is_preempted || can_run(task) ? now : 0;
  thread->absence.left_ns = now;
  const uint64_t price = price_of_walk(tick);
  if (thread->rested_ns < now + WALK_BURST * price) {
    thread->rested_ns = (thread->rested_ns > now ? thread->rested_ns : now) + price;
    return 1;
  }
  if (tick - now % tick <= tick / WALK_TICK_WINDOW_SHARE) return 1;
  if (thread->is_ruby && thread->unwalked_tick != now / tick) {
    thread->unwalked_tick = now / tick;
    thread->absence.type = WALK_THREAD_UNWALKED;
    emit(&thread->absence, sizeof thread->absence, 1);
  }
  return 0;
}

WALK_STEP arrive(uint64_t task_address, uint64_t now, uint64_t tick) {
  struct task_struct* task = (struct task_struct*)task_address;
  const struct process* process = ruby_of(task);
  struct thread* thread = process ? thread_of(task, process) : 0;
  if (!thread || !thread->absence.left_ns) return 0;
  const uint64_t ticks = now / tick - thread->absence.left_ns / tick;
  thread->absence.type = WALK_THREAD_RESUMED;
  thread->absence.end_ns = now;
  if (ticks && thread->is_ruby && emit(&thread->absence, sizeof thread->absence, 0)) {
    const uint64_t unbooked = walk_at_most(now / tick - settled_ns / tick, ticks);
    count_loss(unbooked, unbooked * tick);
  }
  thread->absence.left_ns = 0;
  return 0;
}

WALK_STEP note_walk(uint64_t is_ruby, uint64_t extra_price) {
  struct task_struct* task = (struct task_struct*)bpf_get_current_task();
  const struct process* process = ruby_of(task);
  struct thread* thread = process ? thread_of(task, process) : 0;
  if (!thread) return 0;
  thread->is_ruby = is_ruby;
  thread->rested_ns += extra_price;
  return 0;
}

// Interrupts are off here, so the timer's walker is free.
SEC("?raw_tp/sched_switch")
int on_switch(struct bpf_raw_tracepoint_args* context) {
  const uint64_t tick = *(volatile uint64_t*)&tick_ns;
  struct process* process = tick ? current_process() : 0;
  if (!process && (!tick || !ruby_of((struct task_struct*)context->args[2]))) return 0;
  const uint64_t now = bpf_ktime_get_ns();
  arrive(context->args[2], now, tick);
  const uint32_t handle = bpf_get_smp_processor_id();
  struct walker* w = walker_of(handle);
  if (!process || !w || !leave(now, tick, (uint8_t)context->args[0])) return 0;
  fill_sample(handle, w, process, WALK_BY_SWITCH);
  note_gvl(handle);
  note_walk(w->thread && w->sample.activity != WALK_EXITING, extra_walks(w) * price_of_walk(tick));
  w->sample.time_ns = now;
  w->sample.occurrences = w->sample.weight = 0;
  send_sample(w, process);
  return 0;
}

SEC("?raw_tp/sched_wakeup")
int on_wakeup(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = (struct task_struct*)context->args[0];
  const struct process* process = tick_ns ? ruby_of(task) : 0;
  struct thread* thread = process ? thread_of(task, process) : 0;
  if (thread && !thread->absence.woken_ns) thread->absence.woken_ns = bpf_ktime_get_ns();
  return 0;
}

SEC("?raw_tp/sched_process_exit")
int on_thread_exit(struct bpf_raw_tracepoint_args* context) {
  const uint32_t tid = current_process() ? id_of((struct task_struct*)context->args[0]) : 0;
  if (tid) bpf_map_delete_elem(&threads, &tid);
  return 0;
}
