// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A sample can fall in the middle of a call, so the innermost frame may not be what it seems.
#pragma once

#include "rbpf/walk/walker.h"

// A frame that is current but not yet filled in still shows an earlier call. The new call's environment is written
// first, and gives it away by lying between the caller's values and the stale ep.
WALK_STEP walk_leaf_is_stale(uint64_t handle) {
  const struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_layout* layout = &w->view.layout;
  const uint64_t* caller = walk_control_frame(w, layout->frame_size);
  const uint64_t first = walk_member(caller, layout->frame_sp) - w->values_start;
  uint64_t end = walk_member(w->control, layout->frame_ep) - w->values_start;
  if (end < first && first <= w->values_size) return 1;
  if (end > w->values_size) end = w->values_size;
  for (uint64_t i = 0; i < 64; i++) {
    if (first + 8 * i >= end) break;
    const uint64_t kind = *walk_copied_value(w, first + 8 * i) & ~(uint64_t)0xfffe;
    if (kind == RUBY_METHOD_FRAME || kind == RUBY_BLOCK_FRAME || kind == RUBY_C_FRAME) return 1;
  }
  return 0;
}

// Compiled code keeps a frame's pc up to date only across calls.
WALK_INLINE int walk_leaf_pc_is_stale(const struct walker* w) {
  const uint64_t jit_return = w->view.layout.frame_jit_return;
  return (jit_return && walk_member(w->control, jit_return)) ||
         (w->vm.zjit_entry && walk_word(&w->view, w->vm.zjit_entry));
}

// Where not even that is written yet, the earlier call gives itself away: its pc is past a `leave`, which is also
// what bytecode ends with. A pc that is not in the iseq at all belongs to the other call.
WALK_STEP walk_leaf_has_finished(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_view* view = &w->view;
  const uint64_t pc = walk_member(w->control, view->layout.frame_pc);
  const uint64_t iseq = walk_member(w->control, view->layout.frame_iseq);
  const uint64_t kind = walk_word(view, walk_member(w->control, view->layout.frame_ep)) & RUBY_FRAME_KIND_MASK;
  if (kind == RUBY_C_FRAME) return pc || iseq;
  const uint64_t body = walk_word(view, iseq + view->layout.iseq_body);
  const uint64_t start = walk_word(view, body + view->layout.body_bytecode);
  const uint64_t end = start + 8 * (uint64_t)(uint32_t)walk_word(view, body + view->layout.body_size);
  if (pc < start || pc > end) return 1;
  return (kind == RUBY_METHOD_FRAME || kind == RUBY_BLOCK_FRAME) && pc > start &&
         walk_word(view, pc - 8) == walk_word(view, end - 8);
}

// Whether a frame's kind, its code and w->entry belong together, as they need not while it is half written.
WALK_STEP walk_is_coherent(uint64_t handle, uint64_t kind, uint64_t iseq) {
  const struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_view* view = &w->view;
  if (kind != RUBY_METHOD_FRAME && kind != RUBY_BLOCK_FRAME) return kind == RUBY_C_FRAME ? w->entry != 0 : iseq != 0;
  const uint64_t definition = walk_word(view, w->entry + view->layout.entry_definition);
  const uint64_t method = walk_word(view, definition + view->layout.definition_iseq);
  if (kind == RUBY_METHOD_FRAME) return w->entry && iseq == method;

  const uint64_t body = walk_word(view, iseq + view->layout.iseq_body);
  if ((uint32_t)walk_word(view, body + view->layout.body_type) != RUBY_ISEQ_BLOCK) return 0;
  return !w->entry || (walk_word(view, definition) & RUBY_DEFINITION_TYPE_MASK) != RUBY_DEFINITION_ISEQ ||
         walk_word(view, body + view->layout.body_outermost) == method;
}
