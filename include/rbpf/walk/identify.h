// SPDX-License-Identifier: MIT OR GPL-2.0-only
// From a frame's addresses to its witness, through a cache that spares the reads.
#pragma once

#include "rbpf/walk/leaf.h"
#include "rbpf/walk/witness.h"

// The verifier goes through each turn of a loop, and that of walk_identify_some takes much of rbpf's start.
enum {
  WALK_PREFETCH_FRAMES = 32,
  WALK_IDENTIFY_FRAMES = 8,
  WALK_IDENTIFY_ROUNDS = WALK_RECORD_FRAMES / WALK_IDENTIFY_FRAMES
};

WALK_INLINE uint64_t walk_key(uint64_t kind, uint64_t iseq, uint64_t entry) {
  return kind * 0x8cb92ba72f3d8dd7ULL + iseq * 0xa0761d6478bd642fULL + entry * 0xe7037ed1a0b428dbULL;
}

WALK_INLINE uint64_t walk_history_key(uint64_t kind, uint64_t iseq, uint64_t slot, uint64_t pc) {
  return walk_key(kind, iseq, slot) + pc * 0x589965cc75374cc3ULL;
}

WALK_INLINE uint64_t walk_bucket_hash(const struct walker* w, uint64_t key) {
  return (key + w->sample.process) * 0x9e3779b97f4a7c15ULL >> 32;
}

WALK_INLINE int walk_recall(struct walker* w, uint64_t key) {
  const struct walk_bucket* bucket = walk_bucket_of(w, walk_bucket_hash(w, key));
  if (!bucket || walk_phase(&w->gc) == WALK_MOVING) return 0;
  for (unsigned i = 0; i < WALK_BUCKET_SLOTS; i++) {
    const uint64_t witness = *(const volatile uint64_t*)&bucket->slots[i].witness;
    const uint64_t stamp = (bucket->slots[i].check ^ witness) - key;
    if (stamp != w->stamp && stamp != w->old_stamp) continue;
    w->witness = witness;
    w->witness_is_old = stamp == w->old_stamp;
    return 1;
  }
  return 0;
}

// Stores w->witness in a bucket. Returns whether it was not there yet.
WALK_STEP walk_store(uint64_t handle, uint64_t hash, uint64_t check) {
  const struct walker* w = walker_of(handle);
  struct walk_bucket* bucket = w ? walk_bucket_of(w, hash) : 0;
  if (!bucket) return 1;
  for (unsigned i = 0; i < WALK_BUCKET_SLOTS; i++) {
    if (bucket->slots[i].witness != w->witness) continue;
    bucket->slots[i].check = check;
    return 0;
  }
  for (unsigned i = WALK_BUCKET_SLOTS - 1; i > 0; i--) bucket->slots[i] = bucket->slots[i - 1];
  bucket->slots[0].check = check;
  bucket->slots[0].witness = w->witness;
  return 1;
}

// A witness is also filed under itself, since one method may have many entries, and in several processes.
WALK_INLINE int walk_remember(uint64_t handle, const struct walker* w, uint64_t key) {
  const uint64_t check = (key + (w->witness_is_old ? w->old_stamp : w->stamp)) ^ w->witness;
  return walk_store(handle, walk_bucket_hash(w, key), check) && walk_store(handle, w->witness >> 32, 0);
}

// Returns the kind of news that the frame would be, or 0 if it has no witness.
WALK_STEP walk_take_witness(uint64_t handle, uint64_t iseq) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_witness witness = walk_witness_of(&w->view, iseq, w->entry, w->copy);
  if (!witness.hash) return 0;
  w->witness = walk_sign(witness.hash, w->sample.process);
  // While a major collection marks, even an old object may be about to die.
  w->witness_is_old = witness.is_old && walk_phase(&w->gc) == WALK_SETTLED;
  return witness.is_old ? WALK_OLD_NEWS : WALK_YOUNG_NEWS;
}

// Sets w->witness the long way. `slot` is the environment's method slot, and w->entry becomes its method entry.
WALK_STEP walk_examine(uint64_t handle, uint64_t kind, uint64_t iseq, uint64_t slot, uint64_t is_suspect) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  int news = walk_take_witness(handle, iseq);
  if (!news && slot && (w->copy[0] & RUBY_INTERNAL_MASK) == RUBY_SPECIAL_VARIABLES) {
    // A call that has set $~ keeps its entry in an object that lives no longer than the call.
    w->entry = w->copy[1];
    if (walk_recall(w, walk_key(kind, iseq, w->entry))) return 0;
    news = walk_take_witness(handle, iseq);
  }
  if (is_suspect && !walk_is_coherent(handle, kind, iseq)) w->witness = WALK_UNREADABLE;
  if (w->witness != WALK_UNREADABLE && walk_remember(handle, w, walk_key(kind, iseq, w->entry)))
    w->news |= (uint32_t)news;
  return 0;
}

// Gives the next frame its witness, and notes it in the lane's history.
WALK_INLINE void walk_identify(uint64_t handle, struct walker* w) {
  const uint64_t depth = w->depth - w->sample.count + w->identified;
  struct walk_frame* frame = walk_sent_frame(w, w->identified++);
  const uint64_t kind = frame->witness;
  const uint64_t slot = frame->entry;
  const int is_suspect = w->has_suspect_leaf && w->identified == w->sample.count;
  w->entry = slot;
  w->witness = kind == WALK_TRUNCATED ? WALK_TRUNCATED : WALK_UNREADABLE;
  if (kind > WALK_TRUNCATED && !walk_recall(w, walk_key(kind, frame->iseq, slot))) {
    walk_examine(handle, kind, frame->iseq, slot, is_suspect);
  }
  if (is_suspect && w->witness == WALK_UNREADABLE) {
    w->depth--;
    w->identified = --w->sample.count;
    return;
  }
  frame->witness = w->witness;
  frame->entry = w->entry;
  const uint64_t stamp = w->witness_is_old && w->entry == slot ? w->old_stamp : w->stamp;
  struct walk_past_frame* past = walk_past_frame_at(walk_history_of(w), depth);
  past->by_method = walk_history_key(kind, frame->iseq, slot, frame->pc) + stamp;
  if (w->witness <= WALK_TRUNCATED) past->by_method = past->by_env = 0;
}

WALK_STEP walk_prefetch_buckets(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  WALK_KEEP_LOOP
  for (uint64_t i = 0; i < WALK_PREFETCH_FRAMES && w->identified + i < w->sample.count; i++) {
    const struct walk_frame* frame = walk_sent_frame(w, w->identified + i);
    const struct walk_bucket* bucket =
        walk_bucket_of(w, walk_bucket_hash(w, walk_key(frame->witness, frame->iseq, frame->entry)));
    if (bucket) walk_prefetch(bucket);
  }
  return 0;
}

// Returns whether frames remain to be identified.
WALK_STEP walk_identify_some(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  if (w->identified % WALK_PREFETCH_FRAMES == 0) walk_prefetch_buckets(handle);
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < WALK_IDENTIFY_FRAMES && w->identified < w->sample.count; i++) walk_identify(handle, w);
  return w->identified < w->sample.count;
}
