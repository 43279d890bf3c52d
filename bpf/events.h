// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the programs of the event modes and user space both know.
#pragma once

#include <stdint.h>

enum { WALKERS_FOR_EVENTS = 2, MAX_SYSCALLS = 1024, MAX_WATCHES = 2, WATCH_SHARERS = 32 };

// A debug register, which is set to where an allocator keeps the page that it is filling.
struct watch {
  uint64_t address;
  uint64_t turn;  // sent with each sample
  uint32_t slot_size;
  uint32_t page_freelist;

  // Since the turn began.
  uint64_t hits;
  uint64_t objects;
  uint64_t stolen_ns;
  uint64_t hitters;  // a bit for each pid, modulo 64
  struct {
    uint64_t page, process;
  } last[WATCH_SHARERS];  // by pid, since forks have the same addresses
};
