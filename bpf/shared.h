// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the programs and src/probe both know, beside the records.
#pragma once

#include "rbpf/walk/layout.h"
#include "rbpf/walk/records.h"

enum { MAX_PROCESSES = 8192, MAX_CGROUPS = 16, MAX_LAYOUTS = 32, WITNESS_BUCKETS = 1 << 13 };

// A process that is being followed. Only the kernel writes these, so that fork and exec cannot race with an update.
struct process {
  uint64_t id;
  uint64_t attached_id;  // equals `id` when `vm` describes this program and not one before an exec
  uint64_t parent_id;
  uint64_t start_time;
  uint64_t code_pages;  // when user space was last asked to look for a Ruby
  uint64_t first_sample_ns;
  uint64_t news_ns;      // since when user space has had frames to read; 0 if it has none
  uint64_t paid_off_ns;  // see events.bpf.h
  uint32_t pid;
  uint32_t has_exited;
  struct walk_vm vm;
};

enum { MAX_THREADS = 1 << 15 };

struct thread {
  struct walk_absence absence;
  uint64_t rested_ns;      // when its walks will have been paid for
  uint64_t unwalked_tick;  // when user space was last told of one that was left out
  uint64_t is_ruby;
};

struct attach_request {
  uint64_t process;
  uint64_t kernel_pid;
  struct walk_vm vm;
};
