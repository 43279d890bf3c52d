// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The walk of one thread's control frames, from the root to the leaf.
//
// Cost follows the number of reads, not their size. So a chunk of frames is copied in one read, the values under
// them in a second, and only the frames that differ from the lane's last stack are looked at any further.
#pragma once

#include "rbpf/walk/notes.h"

enum {
  WALK_BATCH_FRAMES = 16,
  WALK_CHUNK_FRAMES = WALK_RECORD_FRAMES / 2,
  WALK_MAX_BLOCK_NESTING = 64,
  // Of the largest frames, with a partial one for each fiber and around the gap.
  WALK_MAX_CHUNKS = WALK_MAX_DEPTH / 128 + WALK_MAX_FIBERS + 4,
};

// The three words that end at a frame's ep.
struct walk_env {
  uint64_t slot;
  uint64_t parent;
  uint64_t flags;
};

// Null unless it lies among the copied values.
WALK_INLINE const struct walk_env* walk_copied_env(const struct walker* w, uint64_t ep) {
  const uint64_t offset = ep - 16 - w->values_start;
  if (offset >= w->values_size || offset + sizeof(struct walk_env) > w->values_size) return 0;
  return (const struct walk_env*)walk_copied_value(w, offset);
}

// Lasts until w->copy is next used.
WALK_INLINE const struct walk_env* walk_env_at(struct walker* w, uint64_t ep) {
  const struct walk_env* env = walk_copied_env(w, ep);
  if (env) return env;
  walk_read(&w->view, w->copy, sizeof *env, ep - 16);
  return (const struct walk_env*)w->copy;
}

WALK_INLINE int walk_ends_chain(const struct walk_env* env) {
  return (env->flags & (RUBY_ENV_LOCAL | RUBY_ENV_DEFINE_METHOD)) != 0;
}

// The slot of an environment that ends a chain, if it leads to a method entry.
WALK_INLINE uint64_t walk_method_slot(const struct walk_env* env) {
  const uint64_t kind = env->flags & RUBY_FRAME_KIND_MASK;
  return kind == RUBY_METHOD_FRAME || kind == RUBY_C_FRAME || env->flags & RUBY_ENV_DEFINE_METHOD ? env->slot : 0;
}

// Leaves in w->entry the method slot of the environments around a block. Returns 0 if their chain is broken.
WALK_STEP walk_find_method(uint64_t handle, uint64_t parent) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  for (unsigned i = 0; i < WALK_MAX_BLOCK_NESTING; i++) {
    const struct walk_env* env = walk_env_at(w, parent & ~(uint64_t)3);
    if (!(env->flags & 1)) break;
    if (walk_ends_chain(env)) {
      w->entry = walk_method_slot(env);
      return 1;
    }
    parent = env->parent;
  }
  return 0;
}

WALK_INLINE void walk_flush(struct walker* w, enum walk_record_type type) {
  w->sample.type = type;
  const uint64_t count = walk_at_most(w->sample.count, WALK_RECORD_FRAMES);
  w->sample.kept = w->depth - count;
  const uint64_t first_note =
      walk_at_most(WALK_MAX_NOTES - (type == WALK_SAMPLE ? w->note_count : 0), WALK_MAX_NOTES) * sizeof *w->notes;
  const uint64_t size = sizeof w->notes - first_note + sizeof w->sample + count * sizeof *w->frames;
  if (!w->is_lost && walk_emit(w, (char*)w->notes + first_note, size)) w->is_lost = 1;
  w->sample.count = w->identified = 0;
  // After a loss the two sides disagree about the lane, so it starts anew.
  walk_history_of(w)->depth = w->is_lost ? 0 : walk_at_most(w->depth, WALK_HISTORY_FRAMES);
}

// Until the frame is identified, its kind stands in for its witness.
WALK_INLINE void walk_add(struct walker* w, uint64_t kind, uint64_t pc, uint64_t iseq, uint64_t slot) {
  const struct walk_frame frame = {kind, pc, iseq, slot};
  *walk_sent_frame(w, w->sample.count++) = frame;
  w->depth++;
  w->same_depth = 0;
}

WALK_INLINE uint64_t walk_entry_mark(const struct walker* w, uint64_t flags) {
  return flags / RUBY_FRAME_FINISH & w->entry_mark;
}

// Adds a frame, or steps over it if the lane has it already.
WALK_INLINE void walk_visit(struct walker* w, struct walk_history* history, uint64_t kind, uint64_t flags,
                            const uint64_t* frame, uint64_t slot, uint64_t by_env) {
  const uint64_t iseq = kind == RUBY_C_FRAME ? 0 : walk_member(frame, w->view.layout.frame_iseq);
  uint64_t pc = kind == RUBY_C_FRAME ? 0 : walk_member(frame, w->view.layout.frame_pc);
  // Loading an extension pushes a top frame with no code.
  if (kind == RUBY_C_BLOCK_FRAME || kind == RUBY_DUMMY_FRAME || (kind == RUBY_TOP_FRAME && !pc)) return;
  pc = (pc & ~w->entry_mark) | walk_entry_mark(w, flags);
  struct walk_past_frame* past = walk_past_frame_at(history, w->depth);
  past->by_env = by_env;
  const uint64_t stamp = past->by_method - walk_history_key(kind, iseq, slot, pc);
  if (w->depth >= w->same_depth || (stamp != w->stamp && stamp != w->old_stamp)) {
    walk_add(w, kind, pc, iseq, slot);
  } else {
    w->depth++;
  }
}

// The long way, for a frame whose method is not in its own environment or whose environment is on the heap.
WALK_STEP walk_visit_closure(uint64_t handle, uint64_t offset, uint64_t by_env) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const uint64_t* frame = walk_control_frame(w, offset);
  const struct walk_env* env = walk_env_at(w, walk_member(frame, w->view.layout.frame_ep));
  const uint64_t flags = env->flags;
  uint64_t kind = flags & 1 ? flags & RUBY_FRAME_KIND_MASK : (uint64_t)WALK_UNREADABLE;
  w->entry = walk_method_slot(env);
  if (kind == RUBY_C_BLOCK_FRAME) return 0;
  if (kind != WALK_UNREADABLE && !walk_ends_chain(env) && !walk_find_method(handle, env->parent))
    kind = WALK_UNREADABLE;
  walk_visit(w, walk_history_of(w), kind, flags, frame, w->entry, by_env);
  return 0;
}

WALK_INLINE void walk_frame_at(uint64_t handle, struct walker* w, struct walk_history* history, uint64_t offset) {
  const struct walk_layout* layout = &w->view.layout;
  const uint64_t* frame = walk_control_frame(w, offset);
  const uint64_t ep = walk_member(frame, layout->frame_ep);
  if (walk_member(frame, layout->frame_pc) - w->marks_start < w->marks_size) walk_note_mark(handle, offset);
  const struct walk_env* env = walk_copied_env(w, ep);
  if (env && env->flags & 1 && walk_ends_chain(env)) {
    walk_visit(w, history, env->flags & RUBY_FRAME_KIND_MASK, env->flags, frame, walk_method_slot(env), 0);
    return;
  }
  // An environment on the heap stays what it is for an epoch. One on the stack does while its callers do.
  if (env && (env->flags & RUBY_FRAME_KIND_MASK) == RUBY_C_BLOCK_FRAME) return;
  const uint64_t parent = env ? env->parent + walk_entry_mark(w, env->flags) : 0;
  const uint64_t by_env = w->stamp + walk_history_key(parent, walk_member(frame, layout->frame_iseq), ep,
                                                      walk_member(frame, layout->frame_pc));
  if (w->depth < w->same_depth && walk_past_frame_at(history, w->depth)->by_env == by_env &&
      (env || ep - w->stack_start >= w->stack_size)) {
    w->depth++;
  } else {
    walk_visit_closure(handle, offset, by_env);
  }
}

// Walks some of the copied frames, all but the thread's leaf. Returns 0 when none is left.
WALK_STEP walk_batch(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  struct walk_history* history = walk_history_of(w);
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < WALK_BATCH_FRAMES; i++) {
    if (w->unread <= w->leaf_size) return 0;
    w->unread -= w->view.layout.frame_size;
    walk_frame_at(handle, w, history, w->unread);
  }
  return 1;
}

// Returns whether it added a frame that may be half written.
WALK_STEP walk_leaf(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const int is_suspect = w->view.layout.leaf_may_be_stale && !w->sample.gc_activity;
  if (is_suspect && walk_leaf_is_stale(handle)) return 0;
  if (is_suspect && w->view.layout.leaf_may_be_finished && walk_leaf_has_finished(handle)) return 0;
  const uint64_t count = w->sample.count;
  // No bytecode lies at this address, so its line will be 0.
  if (walk_leaf_pc_is_stale(w)) w->control[walk_masked(w->view.layout.frame_pc / 8, 15)] = 8;
  walk_visit_closure(handle, 0, 0);
  return is_suspect && w->sample.count != count;
}

// Copies the values of the frames in w->control. Pages past the live stack are absent, so the extent is exact.
// Whatever is missed here is read on its own later.
WALK_INLINE void walk_copy_values(struct walker* w, const struct walk_fiber* fiber) {
  const struct walk_layout* layout = &w->view.layout;
  const uint64_t start = walk_member(walk_control_frame(w, w->unread - layout->frame_size), layout->frame_sp) - 1024;
  const uint64_t end = walk_member(w->control, layout->frame_sp);
  w->stack_start = fiber->values;
  w->stack_size = fiber->leaf - fiber->values;
  w->values_start = start > fiber->values && start < fiber->leaf ? start : fiber->values;
  const uint64_t size = walk_at_most(end - w->values_start, WALK_VALUE_BYTES);
  w->values_size = end > w->values_start && !walk_read(&w->view, w->values, size, w->values_start) ? size : 0;
}

// Walks the next frames of the outermost unfinished fiber. Returns 0 when the stack is done.
WALK_STEP walk_chunk(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w || !w->fiber_count || w->is_lost) return 0;
  struct walk_fiber* fiber = &w->fibers[walk_masked(w->fiber_count - 1, WALK_MAX_FIBERS - 1)];
  const uint64_t frame_size = w->view.layout.frame_size;
  uint64_t count = (fiber->end - fiber->leaf) / frame_size;

  const int in_gap = w->gap && !w->before_gap;
  if (in_gap) {
    count = walk_at_most(count, w->gap);
    w->gap -= count;
    if (!w->gap) walk_add(w, WALK_TRUNCATED, 0, 0, 0);
  } else {
    count = walk_at_most(walk_at_most(count, WALK_CHUNK_FRAMES), WALK_CONTROL_BYTES / frame_size);
    if (w->gap) count = walk_at_most(count, w->before_gap);
    if (w->gap) w->before_gap -= count;
  }
  fiber->end -= count * frame_size;
  if (fiber->end == fiber->leaf) w->fiber_count--;
  if (in_gap || !count) return 1;

  w->leaf_size = w->fiber_count ? 0 : frame_size;
  w->unread = count * frame_size;
  // One frame more is always there, and is the leaf's caller in a chunk of one.
  if (walk_read(&w->view, w->control, walk_at_most(w->unread + frame_size, sizeof w->control), fiber->end)) {
    walk_add(w, WALK_UNREADABLE, 0, 0, 0);
    return 1;
  }
  walk_copy_values(w, fiber);
  for (unsigned i = 0; i < WALK_CHUNK_FRAMES / WALK_BATCH_FRAMES && walk_batch(handle); i++) {
  }
  if (fiber->end == fiber->leaf && !w->leaf_size) w->fiber_depth = w->depth;
  w->has_suspect_leaf = w->leaf_size && walk_leaf(handle);
  return 1;
}

// The same, and then identifies them.
WALK_STEP walk_advance(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  if (w->sample.count >= WALK_CHUNK_FRAMES && w->fiber_count) walk_flush(w, WALK_SAMPLE_PART);
  const int has_walked = walk_chunk(handle);
  for (unsigned i = 0; i < WALK_IDENTIFY_ROUNDS && walk_identify_some(handle); i++) {
  }
  return has_walked && w->fiber_count;
}

// Walks the fibers that w lists, which hold `total` frames, keeping both ends if they are too many.
WALK_STEP walk_fibers(uint64_t handle, uint64_t total) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  w->gap = total > w->max_depth ? total - w->max_depth : 0;
  w->before_gap = w->max_depth / 2;
  w->has_suspect_leaf = 0;
  w->same_depth = w->sample.count ? 0 : walk_history_of(w)->depth;
  for (unsigned i = 0; i < WALK_MAX_CHUNKS && walk_advance(handle); i++) {
  }
  return 0;
}
