// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reading CRuby's objects over one primitive, in C that compiles both for BPF and, as C++, for the host.
#pragma once

#include "rbpf/walk/cruby.h"
#include "rbpf/walk/layout.h"

#define WALK_INLINE static inline __attribute__((always_inline))

struct walk_view {
  struct walk_layout layout;
  const void* memory;  // whatever walk_read needs
};

// Returns 0, or fills `to` with zeros. Callers mostly ignore the result, since zeros fail every later check.
#ifdef __bpf__
WALK_INLINE long walk_read(const struct walk_view* view, void* to, uint32_t size, uint64_t address) {
  (void)view;
  return bpf_probe_read_user(to, size, (const void*)address);
}
// Hides what the compiler knows of a value, so that it keeps the bound check that the verifier needs.
#define WALK_OPAQUE(value) asm volatile("" : "+r"(value))
// The code is cold at every sample, so less of it is faster.
#define WALK_KEEP_LOOP _Pragma("nounroll")
#else
long walk_read(const struct walk_view* view, void* to, uint32_t size, uint64_t address);
#define WALK_OPAQUE(value) (void)0
#define WALK_KEEP_LOOP
#endif

WALK_INLINE uint64_t walk_masked(uint64_t value, uint64_t mask) {
  WALK_OPAQUE(value);
  return value & mask;
}

WALK_INLINE uint64_t walk_at_most(uint64_t value, uint64_t limit) {
  WALK_OPAQUE(value);
  if (value > limit) value = limit;
  WALK_OPAQUE(value);
  return value;
}

WALK_INLINE uint64_t walk_word(const struct walk_view* view, uint64_t address) {
  uint64_t word = 0;
  walk_read(view, &word, sizeof word, address);
  return word;
}

// A member of a struct whose first 128 bytes or fewer were copied.
WALK_INLINE uint64_t walk_member(const uint64_t* copy, uint64_t offset) {
  return *(const uint64_t*)((const char*)copy + walk_masked(offset, 0x78));
}

WALK_INLINE int walk_is_object(uint64_t value) { return value > 0xff && (value & 7) == 0; }

WALK_INLINE int walk_is_old(const struct walk_view* view, uint64_t flags) {
  return (flags & view->layout.old_flags) == view->layout.old_flags;
}

WALK_INLINE uint64_t walk_mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
  hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93ULL;
  return hash ^ (hash >> 32);
}

// The bytes of a String or the items of an Array. `address` is 0 if the value is something else.
struct walk_span {
  uint64_t address;
  uint64_t length;
  uint64_t flags;
};

WALK_INLINE struct walk_span walk_span_of(const struct walk_view* view, uint64_t value, uint64_t type) {
  uint64_t words[5] = {0};
  if (walk_is_object(value)) walk_read(view, words, sizeof words, value);
  struct walk_span span = {0, words[2], words[0]};
  if ((span.flags & RUBY_TYPE_MASK) != type) return span;
  if (type == RUBY_ARRAY) {
    span.address = span.flags & RUBY_ARRAY_EMBEDDED ? value + 16 : words[4];
    if (span.flags & RUBY_ARRAY_EMBEDDED) span.length = span.flags >> 15 & view->layout.array_length_mask;
  } else if (span.flags & RUBY_STRING_ON_HEAP) {
    span.address = words[3];
  } else if (view->layout.string_length_in_flags) {
    span.address = value + 16;
    span.length = span.flags >> 14 & 0x1f;
  } else {
    span.address = value + 24;
  }
  return span;
}

// An iseq's path is a String, or an Array of that and the real path. Returns the best String of them.
WALK_INLINE uint64_t walk_path_string(const struct walk_view* view, uint64_t path) {
  const struct walk_span pair = walk_span_of(view, path, RUBY_ARRAY);
  if (!pair.address) return path;
  uint64_t items[2] = {0};
  walk_read(view, items, sizeof items, pair.address);
  return walk_is_object(items[1]) ? items[1] : items[0];
}

WALK_INLINE uint64_t walk_item(const struct walk_view* view, uint64_t array, uint64_t index) {
  const struct walk_span items = walk_span_of(view, array, RUBY_ARRAY);
  return items.address && index < items.length ? walk_word(view, items.address + 8 * index) : 0;
}

WALK_INLINE uint64_t walk_serial_of(const struct walk_view* view, uint64_t id) {
  return id > view->layout.last_operator_id ? id >> 4 : id;
}

// The symbol table has chunks of 512 serials, each a String and then its Symbol.
WALK_INLINE uint64_t walk_serial_name(const struct walk_view* view, uint64_t symbol_table, uint64_t serial) {
  return walk_item(view, walk_item(view, walk_word(view, symbol_table + 16), serial / 512), serial % 512 * 2);
}
