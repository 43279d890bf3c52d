// SPDX-License-Identifier: MIT OR GPL-2.0-only
// --native: sends the current thread's machine stack ahead of its sample.
#pragma once

#include "unwind.bpf.h"

// Newer than the oldest kernel that rbpf runs on.
enum bpf_func_id___rbpf { BPF_FUNC_task_pt_regs___rbpf };

// The registers as they were when the thread last entered the kernel, as words.
WALK_INLINE const uint64_t* user_registers(void) {
  if (bpf_core_enum_value_exists(enum bpf_func_id___rbpf, BPF_FUNC_task_pt_regs___rbpf)) {
    return (const uint64_t*)bpf_task_pt_regs(bpf_get_current_task_btf());
  }
  // They are at the top of its kernel stack, which has this size in all but debugging builds and with 64 KB pages.
  const struct task_struct* task = (const struct task_struct*)bpf_get_current_task();
  return (const uint64_t*)((const char*)BPF_CORE_READ(task, stack) + (16 << 10) - bpf_core_type_size(struct pt_regs));
}

// Their order is that of ptrace, an ABI.
WALK_INLINE void load_registers(struct unwinder* u) {
#ifdef __TARGET_ARCH_arm64
  enum { FP = 29, LINK = 30, SP = 31, PC = 32, COUNT };
#else
  enum { FP = 4, LINK = 0, PC = 16, SP = 19, COUNT };
#endif
  bpf_probe_read_kernel(u->window, COUNT * sizeof(uint64_t), user_registers());
  u->pc = u->window[PC];
  u->sp = u->window[SP];
  u->fp = u->window[FP];
  u->link = u->window[LINK];
}

// Until user space has heard of a fork, its parent's will do.
WALK_INLINE const struct native_space* space_of(const struct process* process) {
  const struct native_space* space = bpf_map_lookup_elem(&native_spaces, &process->id);
  if (space) return space;
  space = bpf_map_lookup_elem(&native_spaces, &process->parent_id);
  return space && space->vm == process->vm.vm && space->read_ns < process->start_time ? space : 0;
}

WALK_INLINE int unwind_process(uint64_t handle, struct unwinder* u, struct walker* w, struct process* process) {
  const struct task_struct* task = (const struct task_struct*)bpf_get_current_task();
  const uint64_t code_pages = BPF_CORE_READ(task, mm, exec_vm);
  if (!code_pages || process->has_exited) return NATIVE_NO_USER_STACK;
  const struct native_space* space = space_of(process);
  u->space.read_ns = u->space.mappings.count = 0;
  if (space) u->space = *space;
  load_registers(u);
#ifdef __TARGET_ARCH_arm64
  u->jit_has_fp = 1;
#else
  u->jit_has_fp = w->vm.zjit_entry ? walk_word(0, w->vm.zjit_entry) : 0;
#endif
  const int outcome = native_unwind(handle);
  // Once for each reading of the mappings too, since a library may take the place of one of its own size.
  const uint64_t asked = code_pages + u->space.read_ns;
  if ((outcome == NATIVE_UNMAPPED || outcome == NATIVE_REPLACED) && asked != process->code_pages) {
    process->code_pages = asked;
    w->news |= WALK_YOUNG_NEWS;
  }
  return outcome;
}

// Only a timer finds the kernel at the thread's work. Any other trigger would find it calling the trigger.
WALK_INLINE void note_kernel_stack(void* context, uint64_t handle) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return;
  const long size = bpf_get_stack(context, u->addresses, NATIVE_MAX_KERNEL_FRAMES * sizeof *u->addresses, 0);
  u->sample.kernel_count = size > 0 ? (uint64_t)size / sizeof *u->addresses : 0;
}

// For the sample that this walker has filled.
WALK_STEP send_native_stack(uint64_t handle) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return 0;
  struct walker* w = walker_of(handle);
  const uint32_t kernel_pid = bpf_get_current_pid_tgid() >> 32;
  struct process* process = bpf_map_lookup_elem(&processes, &kernel_pid);
  if (w && process && process->attached_id == process->id && !w->is_lost) {
    u->sample.type = WALK_NATIVE_STACK;
    u->sample.user_count = 0;
    u->sample.fiber_depth = w->fiber_depth;
    u->sample.lane = w->sample.lane;
    u->sample.time_ns = w->sample.time_ns;
    u->sample.outcome = unwind_process(handle, u, w, process);
    const uint64_t count =
        walk_at_most(u->sample.kernel_count + u->sample.user_count, NATIVE_MAX_KERNEL_FRAMES + NATIVE_MAX_FRAMES);
    if (emit(&u->sample, sizeof u->sample + count * sizeof *u->addresses, 0)) w->is_lost = 1;
  }
  u->sample.kernel_count = 0;
  return 0;
}
