// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The BPF object: the process tracepoints, and one program per trigger of a sample.
#include "processes.bpf.h"
#include "sample.bpf.h"

char program_license[] SEC("license") = "Dual MIT/GPL";

SEC("perf_event")
int on_timer(struct bpf_perf_event_data* context) {
  take_sample(bpf_get_smp_processor_id(), context->sample_period);
  return 0;
}
