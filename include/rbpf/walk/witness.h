// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A witness is a hash of what a frame's code was at the instant of the sample.
//
// Addresses are freed, reused and moved before user space gets to read them, so they cannot name a method. A witness
// can: user space believes what it read only if that gives the same witness, and may then cache it for good.
#pragma once

#include "rbpf/walk/objects.h"
#include "rbpf/walk/records.h"

struct walk_witness {
  uint64_t hash;  // 0 if these are not the objects of a frame
  int is_old;     // they stay as they are until a major collection
};

WALK_INLINE uint64_t walk_mix_text(const struct walk_view* view, uint64_t hash, uint64_t string) {
  const struct walk_span text = walk_span_of(view, string, RUBY_STRING);
  if (!text.address) return hash;
  hash = walk_mix(hash, text.length);
  // A C literal cannot change, and its page may be absent, where only user space could read it.
  if (text.flags & RUBY_STRING_ON_HEAP && text.flags & RUBY_STRING_STATIC) return walk_mix(hash, text.address);
  uint64_t tail[10] = {0};
  const uint64_t size = walk_at_most(text.length, sizeof tail);
  walk_read(view, tail, size, text.address + text.length - size);
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < sizeof tail / sizeof *tail; i++) hash = walk_mix(hash, tail[i]);
  return hash;
}

// What tells a class from an earlier one at its address: its serial where Ruby has those (0 hops), and otherwise its
// name, which is a member (1) or its first variable (2).
WALK_INLINE uint64_t walk_mix_class(const struct walk_view* view, uint64_t hash, uint64_t owner) {
  const struct walk_layout* layout = &view->layout;
  const uint64_t type_mask = RUBY_TYPE_MASK | layout->singleton_flag;
  if (layout->class_attached &&
      (walk_word(view, owner) & type_mask) == (RUBY_CLASS | (uint64_t)layout->singleton_flag)) {
    owner = walk_word(view, owner + layout->class_attached);
    if ((walk_word(view, owner) & RUBY_TYPE_MASK) - RUBY_CLASS > 1) return hash;
  }
  if (!layout->class_mark) {
    return walk_mix(hash, walk_word(view, walk_word(view, owner + layout->class_extension) + layout->extension_serial));
  }
  uint64_t mark = walk_word(view, owner + layout->class_mark);
  if (layout->class_mark_hops == 2) mark = walk_word(view, mark);
  return layout->class_mark_hops ? walk_mix_text(view, hash, mark) : walk_mix(hash, mark);
}

// `copy` is room for 16 words, which the BPF stack cannot spare.
WALK_INLINE struct walk_witness walk_witness_of(const struct walk_view* view, uint64_t iseq, uint64_t entry,
                                                uint64_t* copy) {
  const struct walk_layout* layout = &view->layout;
  const struct walk_witness none = {0, 0};
  struct walk_witness witness = {iseq ? 1U : 2U, 1};

  uint64_t own_code = 0;
  if (entry) {
    walk_read(view, copy, 40, entry);
    if ((copy[0] & RUBY_INTERNAL_MASK) != RUBY_METHOD_ENTRY) return none;
    witness.is_old = walk_is_old(view, copy[0]);
    const uint64_t owner = walk_member(copy, layout->entry_owner);
    const uint64_t definition = walk_member(copy, layout->entry_definition);
    const uint64_t last = layout->definition_serial ? layout->definition_serial : layout->definition_id;
    if (walk_read(view, copy, walk_masked(last, 0x78) + 8, definition)) return none;
    witness.hash = walk_mix(walk_mix(walk_mix(witness.hash, owner), definition), walk_member(copy, last));
    // A copied method keeps its definition, which then outlives the class.
    if (!layout->definition_serial || copy[0] & layout->definition_shared_mask) {
      witness.hash = walk_mix_class(view, witness.hash, owner);
    }
    // A serial is never used twice, so it vouches for the method's own code too.
    if (layout->definition_serial && (copy[0] & RUBY_DEFINITION_TYPE_MASK) == RUBY_DEFINITION_ISEQ) {
      own_code = walk_member(copy, layout->definition_iseq);
    }
    if (!iseq || iseq == own_code) return witness;
  }

  walk_read(view, copy, 40, iseq);
  if ((copy[0] & RUBY_INTERNAL_MASK) != RUBY_ISEQ) return none;
  witness.is_old &= walk_is_old(view, copy[0]);
  const uint64_t body = walk_member(copy, layout->iseq_body);
  if (walk_read(view, copy, 128, body)) return none;
  witness.hash = walk_mix(walk_mix(witness.hash, body), walk_member(copy, layout->body_bytecode));
  witness.hash = walk_mix(witness.hash, walk_member(copy, layout->body_size));
  const uint64_t parent = walk_word(view, body + layout->body_parent);
  if ((uint32_t)walk_member(copy, layout->body_type) == RUBY_ISEQ_EVAL) {
    // Evaluated code takes its name from where it runs.
    witness.hash = walk_mix(witness.hash, parent);
  } else if (parent && parent == own_code) {
    // The method keeps its blocks alive, so none can take another's address.
    return witness;
  }
  // The first line, and the span of source that follows it.
  for (unsigned i = 0; i < 3; i++) {
    witness.hash = walk_mix(witness.hash, walk_member(copy, layout->body_first_line + 8 * i));
  }
  witness.hash = walk_mix_text(view, witness.hash, walk_member(copy, layout->body_label));
  witness.hash = walk_mix_text(view, witness.hash, walk_path_string(view, walk_member(copy, layout->body_path)));
  return witness;
}

// Serials and addresses repeat from process to process, so what is sent is tied to the one that made the objects.
WALK_INLINE uint64_t walk_sign(uint64_t hash, uint64_t process) { return (hash ^ process) | 2; }

// The witness that the same objects would have had in another process.
WALK_INLINE uint64_t walk_sign_over(uint64_t witness, uint64_t from, uint64_t to) {
  return walk_sign(witness ^ from, to);
}

WALK_INLINE uint64_t walk_class_witness(const struct walk_view* view, uint64_t address, uint64_t process) {
  return walk_sign(walk_mix_class(view, walk_mix(3, address), address), process);
}

// What `object.class` gives.
WALK_INLINE struct walk_class walk_class_of(const struct walk_view* view, uint64_t object, uint64_t process) {
  struct walk_class found = {walk_is_object(object) ? walk_word(view, object + 8) : 0, 0};
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < 16 && found.address; i++) {
    if ((walk_word(view, found.address) & (RUBY_TYPE_MASK | view->layout.singleton_flag)) == RUBY_CLASS) {
      found.witness = 1;
      break;
    }
    found.address = walk_word(view, found.address + view->layout.class_super);
  }
  if (found.witness) found.witness = walk_class_witness(view, found.address, process);
  return found;
}
