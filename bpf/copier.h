// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What copier.bpf.c and src/probe both know.
#pragma once

#include <stdint.h>

enum { COPIER_PAGES = 512, COPIER_PAGE_SIZE = 4096 };

struct copier_request {
  uint64_t is_pending;
  uint64_t count;
  uint64_t addresses[COPIER_PAGES];
  uint8_t is_present[COPIER_PAGES];
  char pages[COPIER_PAGES][COPIER_PAGE_SIZE];
};
