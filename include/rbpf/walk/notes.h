// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Notes of objects: a class, the text of a value, and what a marked frame holds.
#pragma once

#include "rbpf/walk/identify.h"

// The String of a Symbol. Any other value stays as it is.
WALK_INLINE uint64_t walk_string_of(const struct walker* w, uint64_t value) {
  const struct walk_view* view = &w->view;
  if ((value & 0xff) == RUBY_STATIC_SYMBOL) {
    return walk_serial_name(view, w->vm.symbol_table, walk_serial_of(view, value >> 8));
  }
  const int is_symbol = walk_is_object(value) && (walk_word(view, value) & RUBY_TYPE_MASK) == RUBY_SYMBOL;
  return is_symbol ? walk_word(view, value + RUBY_SYMBOL_NAME) : value;
}

// Puts a String or a Symbol in the drafted note, padded with zeros. Returns whether it has any text.
WALK_STEP walk_draft_text(uint64_t handle, uint64_t value) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_span text = walk_span_of(&w->view, walk_string_of(w, value), RUBY_STRING);
  struct walk_note* note = walk_drafted_note(w);
  for (unsigned i = 0; i < WALK_NOTE_TEXT_SIZE / 8; i++) note->words[i] = 0;
  if (!text.address || walk_read(&w->view, note->text, walk_at_most(text.length, WALK_NOTE_TEXT_SIZE), text.address)) {
    return 0;
  }
  note->length = walk_at_most(text.length, WALK_NOTE_TEXT_SIZE + 1);
  return note->length != 0;
}

// Puts an object's class in the drafted note.
WALK_STEP walk_draft_class(uint64_t handle, uint64_t object) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_class found = walk_class_of(&w->view, object, w->sample.process);
  walk_drafted_note(w)->of_class = found;
  w->witness = found.witness;
  return 0;
}

// User space must read a class that it has not seen lately.
WALK_INLINE void walk_keep_class_note(uint64_t handle, struct walker* w) {
  if (w->witness && walk_store(handle, w->witness >> 32, 0)) w->news |= WALK_YOUNG_NEWS;
  walk_keep_note(w);
}

WALK_STEP walk_note_class(uint64_t handle, uint64_t object, uint64_t subject, uint64_t index) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  walk_draft_note(w, (enum walk_subject)subject, index);
  walk_draft_class(handle, object);
  walk_keep_class_note(handle, w);
  return 0;
}

WALK_INLINE void walk_span_marks(struct walker* w) {
  uint64_t start = ~(uint64_t)0;
  uint64_t end = 0;
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < WALK_MAX_MARKS; i++) {
    const struct walk_mark* mark = &w->vm.marks[i];
    if (mark->size && mark->bytecode < start) start = mark->bytecode;
    if (mark->size && mark->bytecode + mark->size > end) end = mark->bytecode + mark->size;
  }
  w->marks_start = start;
  w->marks_size = end ? end - start : 0;
}

// Notes what the control frame at `offset` holds, if it is marked. User space checks the frame's name.
WALK_STEP walk_note_mark(uint64_t handle, uint64_t offset) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const struct walk_layout* layout = &w->view.layout;
  const uint64_t* frame = walk_control_frame(w, offset);
  const uint64_t pc = walk_member(frame, layout->frame_pc);
  uint64_t index = 0;
  while (index < WALK_MAX_MARKS && pc - w->vm.marks[index].bytecode >= w->vm.marks[index].size) index++;
  if (index == WALK_MAX_MARKS) return 0;
  const struct walk_mark* mark = &w->vm.marks[walk_masked(index, WALK_MAX_MARKS - 1)];
  const uint64_t argument = walk_word(&w->view, walk_member(frame, layout->frame_ep) - mark->argument);
  const uint64_t self = walk_member(frame, layout->frame_self);
  const uint64_t key = w->stamp + walk_history_key(index, self, argument, w->depth);
  // One request gives many samples.
  if (key == w->mark_key && walk_phase(&w->gc) != WALK_MOVING) {
    *walk_drafted_note(w) = w->mark_note;
    walk_keep_note(w);
    return 0;
  }
  walk_draft_note(w, WALK_ABOUT_MARK, index)->depth = w->depth;
  if (mark->kind == WALK_CLASS_OF_SELF_AND_ARGUMENT) walk_draft_text(handle, argument);
  walk_draft_class(handle, mark->kind == WALK_CLASS_OF_ARGUMENT ? argument : self);
  w->mark_note = *walk_drafted_note(w);
  w->mark_key = w->witness ? key : 0;
  walk_keep_class_note(handle, w);
  return 0;
}
