// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the modes that count events share: which events get a walk, and a walker that is safe from preemption.
#pragma once

#include "events.h"
#include "sample.bpf.h"

// So many events in a row are all walked, whatever their rate.
enum { EVENT_BURST = 4096, EVENT_STRATA = 1 << 14 };

const volatile uint32_t cpu_count = 1;
const volatile uint64_t walk_period_ns = 1;
uint32_t counts_events = 0;

// One thread's events of one kind. In a storm they go in runs, and one event of each run, drawn at random, stands for
// all of it. So a stratum's total is right but for its last run, and no rhythm of the target can fool the choice.
struct stratum {
  uint64_t halved_ns;
  uint32_t recent;  // events
  uint32_t length, left, chosen;
};

struct event_cpu {
  uint64_t paid_off_ns;
  struct stratum newcomers;  // the first event of each, since a storm may be of ever new threads or classes
  uint64_t users[WALKERS_FOR_EVENTS];
};
MAP(event_cpus, BPF_MAP_TYPE_PERCPU_ARRAY, 1, struct event_cpu);

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, EVENT_STRATA);
  __type(key, uint64_t);
  __type(value, struct stratum);
} strata SEC(".maps");

WALK_INLINE struct event_cpu* own_event_cpu(void) {
  const uint32_t zero = 0;
  return bpf_map_lookup_elem(&event_cpus, &zero);
}

// Null unless the current thread's events count.
WALK_INLINE struct process* counted_process(void) {
  struct process* process = counts_events ? current_process() : 0;
  return process && is_attached(process) ? process : 0;
}

// A run is a share of the stratum's recent events, so that rare kinds stay exact beside a storm. The share grows with
// the debt, in walks, until they come no faster than they are paid off: it is a 128th at one burst.
WALK_INLINE void begin_run(struct stratum* stratum, uint64_t debt, uint64_t now) {
  const uint64_t halvings = (now - stratum->halved_ns) >> 32;
  if (halvings) {
    stratum->recent >>= walk_at_most(halvings, 31);
    stratum->halved_ns = now;
  }
  debt = walk_at_most(debt, 1 << 18);
  const uint64_t length =
      1 + walk_at_most(stratum->recent + 1, 1 << 26) * debt * debt / EVENT_BURST / EVENT_BURST / 128;
  stratum->left = stratum->length = walk_at_most(length, 1 << 20);
  stratum->chosen = bpf_get_prandom_u32() % stratum->length;
}

// Each walk is a debt, of which one is paid off in each period. Returns how many are owed beyond a burst.
WALK_INLINE uint64_t debt_until(uint64_t* paid_off_ns, uint64_t now) {
  const uint64_t time = *paid_off_ns;
  if (time < now) *paid_off_ns = now;
  return time > now + EVENT_BURST * walk_period_ns ? (time - now) / walk_period_ns - EVENT_BURST : 0;
}

// How many events this one is to stand for; 0 if it gets no walk.
__attribute__((noinline)) int weigh_event(uint64_t kind, uint64_t now) {
  struct event_cpu* cpu = own_event_cpu();
  struct process* process = current_process();
  if (!cpu || !process) return 0;
  // A process may move among many CPUs, and a CPU may run many short processes.
  uint64_t debt = debt_until(&process->paid_off_ns, now);
  const uint64_t cpu_debt = debt_until(&cpu->paid_off_ns, now);
  if (debt < cpu_debt) debt = cpu_debt;
  // Fewer samples are better than lost ones.
  if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > ring_size / 2) debt += EVENT_BURST;

  uint32_t weight = 1;
  if (debt) {
    const uint64_t key = walk_mix(walk_mix(1, bpf_get_current_pid_tgid()), kind);
    struct stratum* stratum = bpf_map_lookup_elem(&strata, &key);
    if (!stratum) {
      const struct stratum fresh = {.halved_ns = now};
      bpf_map_update_elem(&strata, &key, &fresh, BPF_ANY);
      stratum = &cpu->newcomers;
    }
    // Two that preempt each other may take it below zero.
    if (!stratum->left || stratum->left > stratum->length) begin_run(stratum, debt, now);
    stratum->recent++;
    if (--stratum->left != stratum->chosen) return 0;
    weight = stratum->length;
  }
  cpu->paid_off_ns += walk_period_ns;
  process->paid_off_ns += walk_period_ns;
  return (int)weight;
}

// These programs stay on their CPU, but another may preempt them there. So a CPU has a spare walker, and each is
// claimed. Linux 5.10 has no atomic exchange, but whoever adds 1 and then sees 1 is alone.
// Returns a handle, or -1 after counting the sample as lost.
__attribute__((noinline)) int claim_walker(uint64_t occurrences, uint64_t weight) {
  struct event_cpu* cpu = own_event_cpu();
  for (unsigned i = 0; cpu && i < WALKERS_FOR_EVENTS; i++) {
    __sync_fetch_and_add(&cpu->users[i], 1);
    if (*(volatile uint64_t*)&cpu->users[i] == 1) return (int)((i + 1) * cpu_count + bpf_get_smp_processor_id());
    __sync_fetch_and_add(&cpu->users[i], -1);
  }
  count_loss(occurrences, weight);
  return -1;
}

// Null if the sample is lost. Otherwise the caller walks the thread and must call send_event.
WALK_INLINE struct walker* begin_event(uint32_t* handle, uint64_t occurrences, uint64_t weight, uint64_t detail) {
  *handle = claim_walker(occurrences, weight);
  struct walker* w = walker_of(*handle);
  if (!w) return 0;
  w->sample.occurrences = occurrences;
  w->sample.weight = weight;
  w->sample.detail = detail;
  return w;
}

WALK_INLINE void send_event(uint32_t handle, struct walker* w, struct process* process) {
  send_sample(w, process);
  struct event_cpu* cpu = own_event_cpu();
  if (!cpu) return;
  cpu->paid_off_ns += extra_walks(w) * walk_period_ns;
  process->paid_off_ns += extra_walks(w) * walk_period_ns;
  __sync_fetch_and_add(&cpu->users[walk_masked(handle / cpu_count - 1, WALKERS_FOR_EVENTS - 1)], -1);
}
