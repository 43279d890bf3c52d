// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The timer on each CPU. In every mode it finds the Rubies that appear unannounced, and in some it samples them.
#pragma once

#include "gvl.bpf.h"

const volatile uint32_t watches_gvl = 0;
const volatile uint32_t timer_samples = 1;

// Timing a sample in sixteen is enough to see a rate that is too high.
WALK_INLINE void time_sample(const struct walker* w, uint64_t period) {
  struct walk_counters* counters = !w->is_lost && (w->sample.time_ns >> 4 & 15) == 0 ? own_counters() : 0;
  if (!counters) return;
  counters->timed_samples++;
  // Capped, so that one pause of a virtual CPU does not look like a trend.
  counters->timed_ns += walk_at_most(bpf_ktime_get_ns() - w->sample.time_ns, period);
  counters->timed_weight += period;
}

SEC("perf_event")
int on_timer(struct bpf_perf_event_data* context) {
  struct process* process = current_process();
  if (!process && discovers) meet_stranger();
  if (!process || (!timer_samples && is_attached(process))) return 0;
  const uint32_t handle = bpf_get_smp_processor_id();
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  fill_sample(handle, w, process, WALK_BY_TIMER);
  if (watches_gvl) {
    timer_period = context->sample_period;
    note_gvl(handle);
  }
  w->sample.occurrences = timer_samples;
  w->sample.weight = timer_samples ? context->sample_period : 0;
  note_kernel_stack(context, handle);
  send_sample(w, process);
  time_sample(w, context->sample_period);
  return 0;
}
