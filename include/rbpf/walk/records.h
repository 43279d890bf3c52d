// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel sends through the ring.
#pragma once

#include <stdint.h>

enum walk_record_type {
  WALK_SAMPLE,
  WALK_SAMPLE_PART,  // frames of a deep stack, whose WALK_SAMPLE follows on the same lane
  WALK_PROCESS_FOUND,
  WALK_PROCESS_FORKED,
  WALK_PROCESS_EXECED,
  WALK_PROCESS_EXITED,
  WALK_PROCESS_FREED,
};

enum walk_activity {
  WALK_IN_RUBY,
  WALK_NOT_ATTACHED,  // no VM is known in this process, or this thread's cannot be read
  WALK_NEW_CODE,      // likewise, but it has mapped code since the last sample
  WALK_OUTSIDE_RUBY,
  WALK_EXITING,
};

enum walk_gc_activity { WALK_NO_GC, WALK_GC_OTHER, WALK_GC_MARKING, WALK_GC_SWEEPING, WALK_GC_COMPACTING };

enum {
  // Witnesses that stand for no method.
  WALK_UNREADABLE = 0,
  WALK_TRUNCATED = 1,

  WALK_RECORD_FRAMES = 512,
  WALK_MAX_DEPTH = 16384,
  WALK_THREAD_NAME_SIZE = 64,
  WALK_LANES_PER_CPU = 4,
};

struct walk_frame {
  uint64_t witness;  // see witness.h
  uint64_t pc;       // outside the iseq where there is no line to know
  uint64_t iseq;     // 0 for a C method
  uint64_t entry;    // the method entry; 0 outside a method
};

// A stack is sent as a change to the last one on its lane: keep `kept` frames from the root, then add `count`.
// That many walk_frames follow this header, root first.
struct walk_sample {
  uint8_t type;
  uint8_t activity;
  uint8_t gc_activity;
  uint8_t unused;
  uint32_t lane;
  uint16_t kept;
  uint16_t count;
  uint32_t tid;
  uint64_t process;
  uint64_t time_ns;  // monotonic
  uint64_t weight;
  uint64_t gc_epoch;
  char thread_name[WALK_THREAD_NAME_SIZE];
};

// A process is known by a random id, which changes at exec. Pids are those of rbpf's own PID namespace.
struct walk_process_event {
  uint8_t type;
  uint8_t attached;
  uint32_t pid;
  uint32_t kernel_pid;  // in the host's namespace
  uint64_t process;
  uint64_t origin;    // the parent, or the process before an exec; 0 if it is not followed
  uint64_t start_ns;  // monotonic
};

// What could not be sent, and what sampling costs. One set per CPU.
struct walk_counters {
  uint64_t lost_samples;
  uint64_t lost_weight;
  uint64_t lost_events;
  uint64_t unfollowed_processes;
  // Of the samples that were timed: their number, the time that they took and the time that they stand for.
  uint64_t timed_samples;
  uint64_t timed_ns;
  uint64_t timed_weight;
};
