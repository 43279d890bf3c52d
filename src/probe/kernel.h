// What the files that talk to the kernel share.
#pragma once

#include <linux/perf_event.h>

#include <vector>

#include "events.h"
#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"
#include "rbpf/probe/probe.h"
#include "shared.h"
// After the headers whose types it names.
#include "rbpf.skel.h"

namespace rbpf::probe {

Error kernel_error(std::string_view action, int code);

/// Checks what every program needs, and sets libbpf up.
void prepare_to_load();

/// For all processes on a CPU, or one thread on all. No descriptor, with errno set, on failure.
Fd open_perf_event(perf_event_attr attributes, int cpu, pid_t tid = -1);

/// A timer of CPU time, which starts when a program is attached to it.
perf_event_attr timer_of(Duration period);

/// Picks the programs and maps of a trigger that counts events, before they are loaded.
void prepare_events(rbpf_bpf& skeleton, const Options& options);

}  // namespace rbpf::probe
