// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The maps and settings that all programs share.
#pragma once

// clang-format off
#include "vmlinux.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
// clang-format on

#include "rbpf/walk/walker.h"
#include "shared.h"

const volatile uint32_t max_depth = 1;
const volatile uint32_t ring_size = 1;
const volatile uint32_t follow_children = 1;
const volatile uint32_t discovers = 0;
const volatile uint32_t own_pid = 0;

// How deep rbpf's own PID namespace lies. Every process that it can name has a number at that level.
uint32_t pid_level = 0;

#define MAP(name, map_type, entries, value_type) \
  struct {                                       \
    __uint(type, map_type);                      \
    __uint(max_entries, entries);                \
    __type(key, uint32_t);                       \
    __type(value, value_type);                   \
  } name SEC(".maps")

MAP(processes, BPF_MAP_TYPE_HASH, MAX_PROCESSES, struct process);  // by the host's pid
MAP(layouts, BPF_MAP_TYPE_ARRAY, MAX_LAYOUTS, struct walk_layout);
MAP(witnesses, BPF_MAP_TYPE_ARRAY, WITNESS_BUCKETS, struct walk_bucket);
MAP(cpu_counters, BPF_MAP_TYPE_PERCPU_ARRAY, 1, struct walk_counters);
// Indexed by CPU. A per-CPU map's values stop at 32 KB, and its lookups are calls where these are inlined.
MAP(walkers, BPF_MAP_TYPE_ARRAY, 1, struct walker);

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

// A wake-up costs more than several samples, so user space mostly drains on its own timer. It is woken for what it
// must read before the target changes or exits, and when the ring has begun to fill.
WALK_INLINE long emit(void* records, uint64_t size, uint64_t is_urgent) {
  const uint64_t used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
  // The last eighth is kept for process events.
  if (used + size > ring_size / 8 * 7) return -1;
  const int is_filling = (used + size + BPF_RINGBUF_HDR_SZ) / (ring_size / 4) != used / (ring_size / 4);
  return bpf_ringbuf_output(&ring, records, size, is_urgent || is_filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

WALK_INLINE struct walk_counters* own_counters(void) {
  const uint32_t zero = 0;
  return bpf_map_lookup_elem(&cpu_counters, &zero);
}

// The task's id as rbpf sees it. 0 once it has been released.
WALK_INLINE uint32_t visible_id(struct task_struct* task) {
  const struct pid* pid = BPF_CORE_READ(task, thread_pid);
  const char* numbers = (const char*)pid + bpf_core_field_offset(struct pid, numbers);
  const struct upid* own = (const struct upid*)(numbers + pid_level * bpf_core_type_size(struct upid));
  return BPF_CORE_READ(own, nr);
}
