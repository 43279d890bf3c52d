// SPDX-License-Identifier: MIT OR GPL-2.0-only
// System calls. A thread has the same stack when one returns as when it began, so the walk waits until the call's
// duration is known.
#pragma once

#include "events.bpf.h"

uint8_t ignores_syscall[MAX_SYSCALLS + 1] = {};  // the last is for all higher numbers

struct call {
  uint64_t start_ns;  // 0 between calls
  uint64_t number;
};

// By the address of the task, which unlike its id survives an exec.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1 << 15);
  __type(key, uint64_t);
  __type(value, struct call);
} calls SEC(".maps");

SEC("?raw_tp/sys_enter")
int on_syscall(struct bpf_raw_tracepoint_args* context) {
  const uint64_t number = walk_at_most((uint32_t)context->args[1], MAX_SYSCALLS);
  if (ignores_syscall[number] || !counted_process()) return 0;
  const uint64_t task = bpf_get_current_task();
  struct call* known = bpf_map_lookup_elem(&calls, &task);
  const struct call call = {bpf_ktime_get_ns(), number};
  if (known) {
    *known = call;
  } else if (bpf_map_update_elem(&calls, &task, &call, BPF_ANY)) {
    count_loss(1, 0);
  }
  return 0;
}

// Calls of like duration are sampled together, so that a few slow ones are not drowned by many quick ones.
WALK_INLINE uint64_t rank_of(uint64_t duration_ns) {
  uint64_t rank = 0;
  for (unsigned shift = 13; shift <= 28; shift += 3) rank += duration_ns >> shift != 0;
  return rank;
}

// Ends the current thread's call. Returns whether it had one that counts.
WALK_INLINE int end_call(struct call* ended) {
  const uint64_t task = bpf_get_current_task();
  struct call* call = bpf_map_lookup_elem(&calls, &task);
  if (!call || !call->start_ns) return 0;
  *ended = *call;
  call->start_ns = 0;
  return 1;
}

SEC("?raw_tp/sys_exit")
int on_syscall_return(void* context) {
  (void)context;
  struct call call;
  struct process* process = end_call(&call) && counts_events ? current_process() : 0;
  if (!process) return 0;
  const uint64_t now = bpf_ktime_get_ns();
  const uint32_t count = weigh_event(rank_of(now - call.start_ns) << 32 | call.number, now);
  uint32_t handle = 0;
  struct walker* w = count ? begin_event(&handle, count, count * (now - call.start_ns), call.number) : 0;
  if (!w) return 0;
  fill_sample(handle, w, process, WALK_BY_EVENT);
  send_event(handle, w, process);
  return 0;
}

SEC("?raw_tp/sched_process_exit")
int on_caller_exit(void* context) {
  (void)context;
  const uint64_t task = bpf_get_current_task();
  bpf_map_delete_elem(&calls, &task);
  return 0;
}
