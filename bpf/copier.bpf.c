// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Copies pages of a thread's memory within one interrupt of that thread. It is an object of its own because it loads
// in a fraction of the time that the walk takes to be verified.
// clang-format off
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
// clang-format on

#include "copier.h"

struct copier_request request;

SEC("perf_event")
int on_timer(void* context) {
  if (!request.is_pending) return 0;
  for (uint64_t i = 0; i < COPIER_PAGES && i < request.count; i++) {
    request.is_present[i] = !bpf_probe_read_user(request.pages[i], COPIER_PAGE_SIZE, (const void*)request.addresses[i]);
  }
  request.is_pending = 0;
  return 0;
}

char program_license[] SEC("license") = "Dual MIT/GPL";
