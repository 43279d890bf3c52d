// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Notes of the values that a thread keeps under the keys that the user asked for.
//
// Keys are compared by their names, so one that a program first uses later needs nothing from user space.
#pragma once

#include "rbpf/walk/notes.h"

enum { WALK_TAG_BATCH = 16, WALK_MAX_TAG_ENTRIES = 1024 };

// The three ways in which Ruby keeps such values.
enum walk_table_kind {
  WALK_ID_TABLE,  // a serial of 32 bits, and a value
  WALK_PAIRS,     // a key and a value
  WALK_ST_TABLE,  // a hash, a key and a value
};

WALK_INLINE uint64_t walk_name_hash(const struct walk_note* name) {
  uint64_t hash = name->length;
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < WALK_NOTE_TEXT_SIZE / 8; i++) hash = walk_mix(hash, name->words[i]);
  return hash | 1;
}

// Leaves the hash of a Symbol's name in w->witness. Returns whether it has one.
WALK_STEP walk_hash_symbol(uint64_t handle, uint64_t symbol) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const uint64_t key = walk_key(RUBY_SYMBOL, symbol, 0);
  if (walk_recall(w, key)) return 1;
  if (!walk_draft_text(handle, symbol)) return 0;
  w->witness = walk_name_hash(walk_drafted_note(w));
  walk_store(handle, walk_bucket_hash(w, key), (key + (walk_is_object(symbol) ? w->stamp : w->old_stamp)) ^ w->witness);
  return 1;
}

WALK_STEP walk_note_entry(uint64_t handle, uint64_t symbol, uint64_t value, uint64_t is_in_fiber) {
  struct walker* w = walker_of(handle);
  if (!w || !walk_hash_symbol(handle, symbol)) return 0;
  uint64_t index = 0;
  while (index < WALK_MAX_TAGS && (w->tags[index].name != w->witness || w->tags[index].is_in_fiber != is_in_fiber))
    index++;
  if (index == WALK_MAX_TAGS) return 0;
  struct walk_note* note = walk_draft_note(w, WALK_ABOUT_TAG, index);
  note->is_number = value & 1;
  note->words[0] = (uint64_t)((int64_t)value >> 1);
  if (value & 1 || walk_draft_text(handle, value)) walk_keep_note(w);
  return 0;
}

// Looks at some entries of the table in w->values, from the byte at `start`.
WALK_STEP walk_note_entries(uint64_t handle, uint64_t start, uint64_t kind, uint64_t is_in_fiber) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const uint64_t size = kind == WALK_ST_TABLE ? 24 : 16;
  WALK_KEEP_LOOP
  for (uint64_t i = 0; i < WALK_TAG_BATCH && start + i * size < w->values_size; i++) {
    const uint64_t* pair = walk_copied_value(w, start + i * size + size - 16);
    const int is_deleted = *walk_copied_value(w, start + i * size) == ~(uint64_t)0;
    uint64_t id = kind == WALK_ID_TABLE ? (uint32_t)pair[0] : pair[0];
    if (!id || is_deleted) continue;
    if (kind == WALK_ID_TABLE && id > w->view.layout.last_operator_id) id <<= 4;
    walk_note_entry(handle, is_in_fiber ? pair[0] : id << 8 | RUBY_STATIC_SYMBOL, pair[1], is_in_fiber);
  }
  return 0;
}

// `count` is of no use for an st_table, which has its own.
WALK_STEP walk_note_table(uint64_t handle, uint64_t address, uint64_t count, uint64_t kind, uint64_t is_in_fiber) {
  struct walker* w = walker_of(handle);
  if (!w || !address) return 0;
  const uint64_t entry_size = kind == WALK_ST_TABLE ? 24 : 16;
  if (kind == WALK_ST_TABLE) {
    walk_read(&w->view, w->copy, RUBY_TABLE_ENTRIES + 8, address);
    count = w->copy[RUBY_TABLE_END / 8] - w->copy[RUBY_TABLE_FIRST / 8];
    address = w->copy[RUBY_TABLE_ENTRIES / 8] + entry_size * w->copy[RUBY_TABLE_FIRST / 8];
  }
  const uint64_t size = walk_at_most(walk_at_most(count, WALK_MAX_TAG_ENTRIES) * entry_size, WALK_VALUE_BYTES);
  w->values_size = walk_read(&w->view, w->values, size, address) ? 0 : size;
  WALK_KEEP_LOOP
  for (uint64_t i = 0; i < WALK_MAX_TAG_ENTRIES && i * entry_size < w->values_size; i += WALK_TAG_BATCH) {
    walk_note_entries(handle, i * entry_size, kind, is_in_fiber);
  }
  return 0;
}

WALK_INLINE void walk_note_thread_locals(uint64_t handle, const struct walker* w) {
  const struct walk_view* view = &w->view;
  const uint64_t table = walk_word(view, w->ec + view->layout.ec_locals);
  if (!table) return;
  if (view->layout.locals_are_id_table) {
    walk_note_table(handle, walk_word(view, table + 16), (uint32_t)walk_word(view, table), WALK_ID_TABLE, 0);
  } else {
    walk_note_table(handle, table, 0, WALK_ST_TABLE, 0);
  }
}

// A Hash has a few pairs or an st_table, either behind a pointer or after its own three words.
WALK_INLINE void walk_note_fiber_storage(uint64_t handle, const struct walker* w) {
  const struct walk_view* view = &w->view;
  const uint64_t hash = view->layout.ec_storage ? walk_word(view, w->ec + view->layout.ec_storage) : 0;
  const uint64_t flags = walk_is_object(hash) ? walk_word(view, hash) : 0;
  if ((flags & RUBY_TYPE_MASK) != RUBY_HASH) return;
  const int is_table = (flags & RUBY_HASH_IS_TABLE) != 0;
  const uint64_t content = view->layout.hash_is_inline ? hash + (is_table ? 24 : 32) : walk_word(view, hash + 16);
  walk_note_table(handle, content, flags >> RUBY_HASH_BOUND_SHIFT & 15, is_table ? WALK_ST_TABLE : WALK_PAIRS, 1);
}

// Follows walk_context, once w->tags is set.
WALK_STEP walk_note_tags(uint64_t handle) {
  const struct walker* w = walker_of(handle);
  if (!w || !w->thread) return 0;
  uint64_t places = 0;
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < WALK_MAX_TAGS && w->tags[i].name; i++) places |= 1 + w->tags[i].is_in_fiber;
  if (places & 1) walk_note_thread_locals(handle, w);
  if (places & 2) walk_note_fiber_storage(handle, w);
  return 0;
}
