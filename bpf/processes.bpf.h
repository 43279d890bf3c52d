// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which processes are followed: those that were asked for or discovered, and from then on their descendants.
#pragma once

#include "discovery.bpf.h"

// Arguments and results of the programs that user space runs.
uint32_t wanted_pid = 0;
uint32_t found_count = 0;
struct attach_request attach_request = {};

WALK_INLINE uint64_t random_id(void) { return (uint64_t)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32() | 1; }

// Events travel with the samples, which keeps them in order.
WALK_INLINE void announce(enum walk_record_type type, uint32_t kernel_pid, const struct process* process,
                          uint64_t origin, int is_urgent) {
  struct walk_process_event* event = bpf_ringbuf_reserve(&ring, sizeof *event, 0);
  if (!event) {
    struct walk_counters* counters = own_counters();
    if (counters) counters->lost_events++;
    return;
  }
  event->type = type;
  event->attached = process->attached_id == process->id;
  event->pid = process->pid;
  event->kernel_pid = kernel_pid;
  event->process = process->id;
  event->origin = origin;
  event->start_ns = type == WALK_PROCESS_EXECED ? bpf_ktime_get_ns() : process->start_time;
  bpf_ringbuf_submit(event, is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

// The entry of a task's process. It may outlive its pid, so the start time must agree.
WALK_INLINE struct process* process_of(struct task_struct* task) {
  const uint32_t kernel_pid = BPF_CORE_READ(task, tgid);
  struct process* process = bpf_map_lookup_elem(&processes, &kernel_pid);
  return process && process->start_time == BPF_CORE_READ(task, group_leader, start_time) ? process : 0;
}

WALK_INLINE int follow(struct task_struct* task, struct process* process, enum walk_record_type type, int is_urgent) {
  const uint32_t kernel_pid = BPF_CORE_READ(task, tgid);
  process->pid = visible_id(task);
  process->start_time = BPF_CORE_READ(task, start_time);
  if (bpf_map_update_elem(&processes, &kernel_pid, process, BPF_ANY)) {
    struct walk_counters* counters = own_counters();
    if (counters) counters->unfollowed_processes++;
    return 0;
  }
  announce(type, kernel_pid, process, process->parent_id, is_urgent);
  return 1;
}

// Follows a process whose fork was not followed. `task` is its main thread.
WALK_INLINE int adopt(struct task_struct* task, int is_urgent) {
  const struct process* parent = follow_children ? process_of(BPF_CORE_READ(task, real_parent)) : 0;
  struct process process = {.id = random_id(), .parent_id = parent ? parent->id : 0};
  return follow(task, &process, WALK_PROCESS_FOUND, is_urgent);
}

WALK_INLINE void unfollow(uint32_t kernel_pid, const struct process* process) {
  // Deleted first, so that no sample of it comes after the event.
  const struct process last = *process;
  if (!bpf_map_delete_elem(&processes, &kernel_pid)) announce(WALK_PROCESS_FREED, kernel_pid, &last, 0, 0);
}

// For a sample that falls in a process that is not followed. Inlined, it would take stack that the walk needs.
__attribute__((noinline)) int meet_stranger(void) {
  struct task_struct* task = (struct task_struct*)bpf_get_current_task();
  return deserves_a_look(task) && adopt(BPF_CORE_READ(task, group_leader), 1);
}

WALK_INLINE void note_exit(struct task_struct* task) {
  struct process* process = process_of(task);
  if (!process || process->has_exited || BPF_CORE_READ(task, signal, live.counter)) return;
  process->has_exited = 1;
  announce(WALK_PROCESS_EXITED, BPF_CORE_READ(task, tgid), process, 0, !discovers);
}

// Run over every task in rbpf's PID namespace, until a pass finds nothing new.
SEC("iter/task")
int find_processes(struct bpf_iter__task* context) {
  struct task_struct* task = context->task;
  if (!task || BPF_CORE_READ(task, pid) != BPF_CORE_READ(task, tgid) || process_of(task)) return 0;
  struct task_struct* self = (struct task_struct*)bpf_get_current_task();
  pid_level = BPF_CORE_READ(self, thread_pid, level);
  own_namespace = namespace_at_own_level(self);
  struct task_struct* parent = BPF_CORE_READ(task, real_parent, group_leader);
  if (discovers) {
    // A parent goes first, so that its children know it.
    if (!is_in_scope(task) || (is_in_scope(parent) && !process_of(parent))) return 0;
  } else {
    const uint32_t pid = visible_id(task);
    if (pid == own_pid || !BPF_CORE_READ(task, signal, live.counter)) return 0;
    if (pid != wanted_pid && !(follow_children && process_of(parent))) return 0;
  }
  // A host may start programs faster than the passes go, and those must not call for one more.
  const int is_passing =
      discovers && !is_named_ruby(task) && bpf_ktime_get_ns() - BPF_CORE_READ(task, start_time) < 1000000000;
  found_count += adopt(task, 0) && !is_passing;
  note_exit(task);
  return 0;
}

SEC("raw_tp")
int dismiss(void* context) {
  (void)context;
  const uint32_t kernel_pid = attach_request.kernel_pid;
  const struct process* process = bpf_map_lookup_elem(&processes, &kernel_pid);
  if (process && process->id == attach_request.process) unfollow(kernel_pid, process);
  return 0;
}

SEC("raw_tp")
int attach_vm(void* context) {
  (void)context;
  const uint32_t kernel_pid = attach_request.kernel_pid;
  struct process* process = bpf_map_lookup_elem(&processes, &kernel_pid);
  if (!process || process->id != attach_request.process) return 0;
  process->vm = attach_request.vm;
  // A sample on another CPU must not see the id first. The lookup is a call that orders the two stores.
  process = bpf_map_lookup_elem(&processes, &kernel_pid);
  if (process) process->attached_id = attach_request.process;
  return 0;
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* child = (struct task_struct*)context->args[1];
  const uint32_t kernel_pid = BPF_CORE_READ(child, tgid);
  if (BPF_CORE_READ(child, pid) != (int)kernel_pid) return 0;
  const struct process* parent = follow_children ? process_of((struct task_struct*)context->args[0]) : 0;

  // The pid's last owner is freed only after a grace period.
  const struct process* stale = bpf_map_lookup_elem(&processes, &kernel_pid);
  if (stale && stale->has_exited) unfollow(kernel_pid, stale);
  if (!parent || process_of(child)) return 0;
  // clone3 can start a child in another cgroup.
  if (discovers && !is_in_scope(child)) return 0;

  struct process process = {.id = random_id(), .parent_id = parent->id};
  if (parent->attached_id == parent->id) {
    process.attached_id = process.id;
    process.vm = parent->vm;
  }
  follow(child, &process, WALK_PROCESS_FORKED, 0);
  return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = (struct task_struct*)context->args[0];
  struct process* process = process_of(task);
  if (discovers && !is_named_ruby(task)) {
    if (process) unfollow(BPF_CORE_READ(task, tgid), process);
    return 0;
  }
  if (discovers && !process && is_in_scope(task)) {
    struct process newcomer = {.id = random_id()};
    follow(task, &newcomer, WALK_PROCESS_EXECED, 1);
  }
  if (!process) return 0;
  const uint64_t before = process->id;
  process->id = random_id();
  process->code_pages = process->first_sample_ns = 0;
  announce(WALK_PROCESS_EXECED, BPF_CORE_READ(task, tgid), process, before, 1);
  return 0;
}

// A process that changes its cgroup may enter or leave the scope, and is another service's. So it starts anew.
SEC("raw_tp/cgroup_attach_task")
int on_move(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = (struct task_struct*)context->args[2];
  if (!discovers || BPF_CORE_READ(task, pid) != BPF_CORE_READ(task, tgid)) return 0;
  const struct process* process = process_of(task);
  if (process) unfollow(BPF_CORE_READ(task, tgid), process);
  if ((process || is_named_ruby(task)) && is_in_scope(task)) adopt(task, 1);
  return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args* context) {
  note_exit((struct task_struct*)context->args[0]);
  return 0;
}

// A process goes on using CPU after its exit is traced, so it is followed until here.
SEC("raw_tp/sched_process_free")
int on_free(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = (struct task_struct*)context->args[0];
  const uint32_t kernel_pid = BPF_CORE_READ(task, pid);
  const struct process* process = bpf_map_lookup_elem(&processes, &kernel_pid);
  if (!process || !process->has_exited || process->start_time != BPF_CORE_READ(task, start_time)) return 0;
  unfollow(kernel_pid, process);
  return 0;
}
