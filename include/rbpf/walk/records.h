// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel sends through the ring.
#pragma once

#include <stdint.h>
#ifdef __cplusplus
#include <span>
#include <vector>
#endif

enum walk_record_type {
  WALK_SAMPLE,
  WALK_SAMPLE_PART,  // frames of a deep stack, whose WALK_SAMPLE follows on the same lane
  WALK_NOTE,         // about the WALK_SAMPLE that follows at once
  WALK_THREAD_RESUMED,
  WALK_THREAD_UNWALKED,  // it left its CPU with no sample taken, since it does so too often
  WALK_PROCESS_FOUND,
  WALK_PROCESS_FORKED,
  WALK_PROCESS_EXECED,
  WALK_PROCESS_EXITED,
  WALK_PROCESS_FREED,
  WALK_NATIVE_STACK,  // see native/records.h
};

// The last is an event for which the VM brings its innermost frame up to date: a raise or an allocation.
enum walk_trigger { WALK_BY_TIMER, WALK_BY_SWITCH, WALK_BY_EVENT, WALK_BY_VM };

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

  // Added to the pc of a frame that C has called, if the walker is asked to.
  WALK_ENTRY_MARK = 1,

  WALK_RECORD_FRAMES = 512,
  WALK_MAX_DEPTH = 16384,
  WALK_THREAD_NAME_SIZE = 64,
  WALK_LANES_PER_CPU = 4,
  WALK_MAX_NOTES = 64,
  WALK_NOTE_TEXT_SIZE = 64,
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
  uint8_t trigger;
  uint32_t lane;
  uint16_t kept;
  uint16_t count;
  uint32_t tid;
  uint64_t process;
  uint64_t time_ns;  // monotonic
  // What it stands for: so many samples or events, and so much of the mode's unit.
  uint64_t occurrences;
  uint64_t weight;
  uint64_t detail;  // the trigger's own
  uint64_t gc_epoch;
  uint64_t thread;  // the Ruby thread; 0 if there is none
  char thread_name[WALK_THREAD_NAME_SIZE];
};

// A class as it was at the instant of a sample. See witness.h.
struct walk_class {
  uint64_t address;
  uint64_t witness;  // 0 if there is no class
};

enum walk_subject { WALK_ABOUT_EVENT, WALK_ABOUT_MARK, WALK_ABOUT_TAG, WALK_ABOUT_GVL };

// Something read in the same instant as a stack.
struct walk_note {
  uint8_t type;
  uint8_t subject;
  uint8_t index;       // which of the subject's kind
  uint8_t length;      // of the text; one more than fits if it was cut
  uint16_t is_number;  // words[0] stands in place of the text
  uint16_t depth;      // of a marked frame
  struct walk_class of_class;
  union {
    char text[WALK_NOTE_TEXT_SIZE];
    uint64_t words[WALK_NOTE_TEXT_SIZE / 8];
  };
};

#ifdef __cplusplus
struct walk_raw_sample {
  const walk_sample& header;
  std::span<const walk_frame> frames;
  std::span<const walk_note> notes;
};

// Turns the last stack on the sample's lane into the sample's.
inline void walk_apply(const walk_raw_sample& sample, std::vector<walk_frame>& lane) {
  lane.resize(sample.header.kept);
  lane.insert(lane.end(), sample.frames.begin(), sample.frames.end());
}

// Takes apart what one call of walk_emit sent.
inline walk_raw_sample walk_sample_at(const void* records) {
  const auto* notes = static_cast<const walk_note*>(records);
  const walk_note* end = notes;
  while (end->type == WALK_NOTE) ++end;
  const auto* header = reinterpret_cast<const walk_sample*>(end);
  return {*header, {reinterpret_cast<const walk_frame*>(header + 1), header->count}, {notes, end}};
}
#endif

// The detail of a sample where the scheduler is watched: these flags, and how many threads wait for the thread's GVL.
// If any do, each WALK_ABOUT_GVL note has the holder and then some nodes of the queue, which lie inside the waiters.
enum {
  WALK_HOLDS_GVL = 1,
  WALK_IS_QUEUED = 2,
  WALK_STATUS_SHIFT = 8,  // the thread's status byte
  WALK_WAITERS_SHIFT = 32,
  // Time off a CPU is sampled at the multiples of a period, its ticks. This last part of a period is always walked.
  WALK_TICK_WINDOW_SHARE = 16,
};

// A thread's time off its CPU. The kernel keeps the latest for each thread, and sends those that hold a tick.
struct walk_absence {
  uint8_t type;
  uint32_t tid;
  uint64_t process;
  uint64_t left_ns;   // 0 while it is on a CPU
  uint64_t woken_ns;  // since when it could run; 0 while it cannot
  uint64_t end_ns;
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
  uint64_t lost_samples;  // in occurrences
  uint64_t lost_weight;
  uint64_t lost_events;
  uint64_t unfollowed_processes;
  // Of the samples that were timed: their number, the time that they took and the time that they stand for.
  uint64_t timed_samples;
  uint64_t timed_ns;
  uint64_t timed_weight;
};
