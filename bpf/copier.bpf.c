// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Copies pages of a thread's memory within one interrupt of that thread. It is an object of its own because it loads
// in a fraction of the time that the walk takes to be verified.
// clang-format off
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
// clang-format on

#include "copier.h"

struct copier_request request;

enum { BATCH_PAGES = 16 };

// The verifier follows every turn of a loop, but checks a global function only once.
__attribute__((noinline)) int copy_page(uint64_t i) {
  if (i >= COPIER_PAGES || i >= request.count) return 0;
  request.is_present[i] = !bpf_probe_read_user(request.pages[i], COPIER_PAGE_SIZE, (const void*)request.addresses[i]);
  return 0;
}

__attribute__((noinline)) int copy_batch(uint64_t first) {
  for (uint64_t i = 0; i < BATCH_PAGES; i++) copy_page(first + i);
  return 0;
}

SEC("perf_event")
int on_timer(void* context) {
  (void)context;
  if (!request.is_pending) return 0;
  for (uint64_t first = 0; first < COPIER_PAGES; first += BATCH_PAGES) copy_batch(first);
  request.is_pending = 0;
  return 0;
}

char program_license[] SEC("license") = "Dual MIT/GPL";
