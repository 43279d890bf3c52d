// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The BPF object: the process tracepoints, and one file per trigger of a sample. A program whose section begins with
// "?" is loaded only for the mode that needs it.
#include "alloc.bpf.h"
#include "exceptions.bpf.h"
#include "processes.bpf.h"
#include "scheduler.bpf.h"
#include "syscalls.bpf.h"
#include "timer.bpf.h"

char program_license[] SEC("license") = "Dual MIT/GPL";
