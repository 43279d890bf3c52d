// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The state of one stack walk, and what the walk needs from the platform that it runs on.
#pragma once

#include "rbpf/walk/gc.h"
#include "rbpf/walk/records.h"

enum {
  WALK_CONTROL_BYTES = 1 << 14,
  WALK_VALUE_BYTES = 1 << 15,
  WALK_HISTORY_FRAMES = 1 << 9,
  WALK_MAX_FIBERS = 1 << 5,
  WALK_BUCKET_SLOTS = 4,
};

// A frame as it was last sent. Each word is a key plus the stamp under which it holds, or 0.
struct walk_past_frame {
  uint64_t by_method;
  uint64_t by_env;  // spares following a block's environments, some of them on the heap, to its method
};

// The last stack sent on a lane, root first.
struct walk_history {
  uint64_t depth;
  struct walk_past_frame frames[WALK_HISTORY_FRAMES + 1];  // the last stands in for all that are deeper
};

// Witnesses of recent frames, shared by all CPUs without a lock: a torn slot fails its check.
struct walk_bucket {
  struct {
    uint64_t check;  // (key + stamp) ^ witness
    uint64_t witness;
  } slots[WALK_BUCKET_SLOTS];
};

// A frame was not seen lately, so user space must read it: at once if it is young, else before the process exits.
enum walk_news { WALK_OLD_NEWS = 1, WALK_YOUNG_NEWS = 2 };

// One fiber's control frames. They grow downwards, and its values upwards, in one block.
struct walk_fiber {
  uint64_t values;
  uint64_t leaf;
  uint64_t end;  // of the frames that are yet to be walked
};

struct walker {
  // Set before the walk.
  struct walk_view view;
  struct walk_vm vm;
  uint64_t max_depth;
  uint64_t entry_mark;  // WALK_ENTRY_MARK or 0

  // Results beside the record.
  uint64_t news;  // a set of walk_news
  uint64_t is_lost;
  uint64_t has_name;
  uint64_t fiber_depth;  // of the frames below the running fiber
  uint64_t note_count;

  // A stamp is a hash of the process and an epoch. What was learnt under either of these still holds.
  uint64_t stamp, old_stamp;
  struct walk_gc gc;
  uint64_t marks_start, marks_size;  // all marked bytecode lies in between
  uint64_t thread, ec;
  uint64_t tls_owner, tls_block, name_key;  // kept from the last sample
  uint64_t depth;
  uint64_t fiber_count;
  uint64_t before_gap, gap;  // frames to walk until the truncated part, and its length
  uint64_t unread;           // bytes of `control`
  uint64_t leaf_size;        // of those that are the leaf's
  uint64_t same_depth;       // up to where the lane may have the frames already
  uint64_t has_suspect_leaf;
  uint64_t identified;                 // how many of `frames`
  uint64_t stack_start, stack_size;    // all of the fiber's values
  uint64_t values_start, values_size;  // those that were copied

  // What steps return, since Linux 5.10 passes only scalars to and from them.
  uint64_t entry, witness, witness_is_old;

  uint64_t mark_key;  // of the last marked frame, whose note is kept
  struct walk_note mark_note;

  uint64_t copy[16];
  struct walk_fiber fibers[WALK_MAX_FIBERS];
  struct walk_tag tags[WALK_MAX_TAGS];
  struct walk_note notes[WALK_MAX_NOTES];  // filled from the end, so that one copy sends them with the sample
  struct walk_sample sample;
  struct walk_frame frames[WALK_RECORD_FRAMES];
  uint64_t control[WALK_CONTROL_BYTES / 8 + 32];
  uint64_t values[WALK_VALUE_BYTES / 8 + 4];
  struct walk_history histories[WALK_LANES_PER_CPU];
};

// A step is verified once and on its own, which is what lets a walk of any depth load on Linux 5.10.
// Its first argument is a handle, from which walker_of finds the state.
#ifdef __bpf__
#define WALK_STEP __attribute__((noinline)) int
#define WALK_PLATFORM WALK_INLINE
#else
#define WALK_STEP static inline int
#define WALK_PLATFORM
#endif

WALK_PLATFORM struct walker* walker_of(uint64_t handle);
WALK_PLATFORM struct walk_bucket* walk_bucket_of(const struct walker* w, uint64_t hash);
// Sends `size` bytes of notes, a sample and its frames. Returns 0 on success.
WALK_PLATFORM long walk_emit(struct walker* w, void* records, uint64_t size);

WALK_INLINE struct walk_history* walk_history_of(struct walker* w) {
  return &w->histories[walk_masked(w->sample.lane, WALK_LANES_PER_CPU - 1)];
}

WALK_INLINE struct walk_past_frame* walk_past_frame_at(struct walk_history* history, uint64_t depth) {
  return &history->frames[walk_at_most(depth, WALK_HISTORY_FRAMES)];
}

WALK_INLINE struct walk_frame* walk_sent_frame(struct walker* w, uint64_t index) {
  return &w->frames[walk_masked(index, WALK_RECORD_FRAMES - 1)];
}

WALK_INLINE struct walk_note* walk_drafted_note(struct walker* w) {
  return &w->notes[walk_at_most(WALK_MAX_NOTES - 1 - w->note_count, WALK_MAX_NOTES - 1)];
}

// An empty note, which is sent with the sample only after walk_keep_note.
WALK_INLINE struct walk_note* walk_draft_note(struct walker* w, enum walk_subject subject, uint64_t index) {
  struct walk_note* note = walk_drafted_note(w);
  note->type = WALK_NOTE;
  note->subject = subject;
  note->index = index;
  note->length = note->is_number = note->depth = note->of_class.witness = 0;
  return note;
}

WALK_INLINE void walk_keep_note(struct walker* w) { w->note_count += w->note_count < WALK_MAX_NOTES - 1; }

// Starts to fetch a word's cache line. Between two samples the target evicts all of this state, and misses that are
// under way together cost little more than one.
WALK_INLINE void walk_prefetch(const void* word) { (void)*(const volatile uint64_t*)word; }

WALK_INLINE const uint64_t* walk_copied_value(const struct walker* w, uint64_t offset) {
  return (const uint64_t*)((const char*)w->values + walk_masked(offset, WALK_VALUE_BYTES - 8));
}

WALK_INLINE const uint64_t* walk_control_frame(const struct walker* w, uint64_t offset) {
  return (const uint64_t*)((const char*)w->control + walk_masked(offset, WALK_CONTROL_BYTES - 8));
}
