// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Unwinds the current thread's machine stack, by the tables that user space made of each file's .eh_frame.
#pragma once

#include "maps.bpf.h"
#include "rbpf/native/records.h"

const volatile uint32_t unwinds_native = 0;

enum { NATIVE_WINDOW_BYTES = 4096, NATIVE_BATCH_FRAMES = 64, NATIVE_CACHED_RULES = 1 << 14, NATIVE_JIT_WORDS = 24 };

union native_rule_word {
  struct native_rule rule;
  uint64_t word;
};

struct unwinder {
  struct native_space space;
  uint64_t pc, sp, fp;
  uint64_t link;            // arm64's register, while it may hold the return address
  uint64_t is_interrupted;  // the pc is no return address
  uint64_t jit_has_fp;
  uint64_t checked_mapping;
  uint64_t window_start, window_size;  // of the part of the stack that is copied
  union native_rule_word found;
  struct native_sample sample;
  uint64_t addresses[NATIVE_MAX_KERNEL_FRAMES + NATIVE_MAX_FRAMES];
  uint64_t window[NATIVE_WINDOW_BYTES / 8];
};

// Shared by all CPUs without a lock: a torn slot fails its check.
struct native_cached_rule {
  uint64_t check;  // key ^ word
  uint64_t word;
};

// None of these maps is made without --native. Slabs are added as they are needed, so that memory follows the tables.
MAP(unwinders, BPF_MAP_TYPE_ARRAY, 1, struct unwinder);
MAP(native_rules, BPF_MAP_TYPE_ARRAY, NATIVE_CACHED_RULES, struct native_cached_rule);

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, MAX_PROCESSES);
  __type(key, uint64_t);
  __type(value, struct native_space);
} native_spaces SEC(".maps");

struct native_slab {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, NATIVE_SLAB_PAGES);
  __uint(key_size, sizeof(uint32_t));
  __uint(value_size, sizeof(union native_page));
};

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
  __uint(max_entries, NATIVE_MAX_SLABS);
  __uint(key_size, sizeof(uint32_t));
  __array(values, struct native_slab);
} native_slabs SEC(".maps");

// Without --native this is a constant null, so the verifier drops every step unread.
WALK_INLINE struct unwinder* unwinder_of(uint64_t handle) {
  if (!unwinds_native) return 0;
  const uint32_t index = handle;
  return bpf_map_lookup_elem(&unwinders, &index);
}

WALK_INLINE const union native_page* native_page_at(uint32_t page) {
  uint32_t index = page / NATIVE_SLAB_PAGES;
  void* slab = bpf_map_lookup_elem(&native_slabs, &index);
  index = page % NATIVE_SLAB_PAGES;
  return slab ? bpf_map_lookup_elem(slab, &index) : 0;
}

WALK_INLINE const struct native_mapping* native_mapping_at(const struct unwinder* u, uint64_t index) {
  const union native_page* page = native_page_at(u->space.mappings.first_page + index / NATIVE_PAGE_MAPPINGS);
  return page ? &page->mappings[walk_masked(index, NATIVE_PAGE_MAPPINGS - 1)] : 0;
}

WALK_INLINE const struct native_row* native_row_at(uint64_t first_page, uint64_t index) {
  const union native_page* page = native_page_at(first_page + index / NATIVE_PAGE_ROWS);
  return page ? &page->rows[walk_masked(index, NATIVE_PAGE_ROWS - 1)] : 0;
}

// These two are one turn of a binary search: they return `index + stride` if that begins at or before the address, and
// else `index`. As steps, they leave the verifier one path through the search and not millions.
WALK_STEP native_try_mapping(uint64_t handle, uint64_t index, uint64_t stride, uint64_t pc) {
  const struct unwinder* u = unwinder_of(handle);
  if (!u || index + stride >= u->space.mappings.count) return (int)index;
  const struct native_mapping* mapping = native_mapping_at(u, index + stride);
  return (int)(mapping && mapping->start <= pc ? index + stride : index);
}

WALK_STEP native_try_row(uint64_t first_page, uint64_t count, uint64_t index, uint64_t stride, uint64_t address) {
  if (!unwinds_native || index + stride >= count) return (int)index;
  const struct native_row* row = native_row_at(first_page, index + stride);
  return (int)(row && row->address <= address ? index + stride : index);
}

// Leaves the rule in u->found. Returns 0 if no known code holds the address.
WALK_STEP native_search(uint64_t handle, uint64_t pc) {
  struct unwinder* u = unwinder_of(handle);
  if (!u || !u->space.mappings.count) return 0;
  uint32_t place = 0;
  WALK_KEEP_LOOP
  for (uint32_t stride = NATIVE_MAX_MAPPINGS / 2; stride; stride /= 2) {
    place = native_try_mapping(handle, place, stride, pc);
  }
  const struct native_mapping* mapping = native_mapping_at(u, place);
  if (!mapping || pc < mapping->start || pc >= mapping->end) return 0;

  uint32_t index = 0;
  WALK_KEEP_LOOP
  for (uint32_t stride = NATIVE_MAX_ROWS / 2; stride; stride /= 2) {
    index = native_try_row(mapping->rows.first_page, mapping->rows.count, index, stride, pc - mapping->bias);
  }
  const struct native_row* row = mapping->rows.count ? native_row_at(mapping->rows.first_page, index) : 0;
  u->found.word = NATIVE_JIT;
  if (row) u->found.rule = row->rule;
  if (mapping->identity.address) u->found.rule.kind |= (place + 1) << NATIVE_KIND_BITS;
  return 1;
}

WALK_STEP native_is_replaced(uint64_t handle, uint64_t index) {
  const struct unwinder* u = unwinder_of(handle);
  if (!u) return 0;
  const struct native_mapping* mapping = native_mapping_at(u, index);
  if (!mapping) return 0;
  uint32_t word = 0;
  if (!walk_read(0, &word, sizeof word, mapping->bias + mapping->identity.address))
    return word != mapping->identity.value;
  if (!mapping->presence.address) return 0;
  walk_read(0, &word, sizeof word, mapping->bias + mapping->presence.address);
  return word != mapping->presence.value;
}

// The stack is copied a page at a time: reads cost more than bytes do, and one that ran past the stack's end would
// fail.
WALK_STEP native_move_window(uint64_t handle, uint64_t address) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return 0;
  const uint64_t page = address & -(uint64_t)NATIVE_WINDOW_BYTES;
  u->window_start = address - walk_at_most(address - page, 64);
  const uint64_t size = walk_at_most(page + NATIVE_WINDOW_BYTES - u->window_start, NATIVE_WINDOW_BYTES);
  u->window_size = walk_read(0, u->window, size, u->window_start) ? 0 : size;
  return 0;
}

// Leaves the window empty if it cannot be read.
WALK_INLINE uint64_t native_stack_word(uint64_t handle, struct unwinder* u, uint64_t address) {
  if (address - u->window_start >= u->window_size) native_move_window(handle, address);
  return *(const uint64_t*)((const char*)u->window + walk_masked(address - u->window_start, NATIVE_WINDOW_BYTES - 8));
}

// Whether Ruby's own code has a call through a register or a member that ends at this address.
WALK_STEP native_follows_jit_call(uint64_t handle, uint64_t address) {
  const struct unwinder* u = unwinder_of(handle);
  if (!u || address < u->space.ruby_start || address >= u->space.ruby_end) return 0;
  const uint64_t code = walk_word(0, address - 8);
  return (code >> 48 & 0xd8ff) == 0xd0ff || (code >> 48 & 0xf8ff) == 0x10ff || (code >> 40 & 0xf8ff) == 0x50ff ||
         (code >> 16 & 0xf8ff) == 0x90ff;
}

// Generated code has no table. ZJIT keeps a frame pointer, and so does all code on arm64. On x86-64, YJIT's methods
// jump to one another, so that all of them share one frame of a few saved registers under its return address.
WALK_STEP native_guess_jit_rule(uint64_t handle) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return 0;
  const struct native_rule by_fp = {NATIVE_FROM_FP, 2, -2, -1};
  u->found.rule = by_fp;
  if (u->jit_has_fp) return 0;
  WALK_KEEP_LOOP
  for (int i = 0; i < NATIVE_JIT_WORDS; i++) {
    if (!native_follows_jit_call(handle, native_stack_word(handle, u, u->sp + 8 * i))) continue;
    const struct native_rule by_sp = {NATIVE_FROM_SP, (int16_t)(i + 1), NATIVE_SAME, -1};
    if (u->fp != u->sp + 8 * i - 8) u->found.rule = by_sp;
    return 0;
  }
  u->found.rule.kind = NATIVE_NO_RULE;
  return 0;
}

// The kernel's signal frame, which is an ABI, begins at the trampoline's stack pointer.
WALK_STEP native_leave_handler(uint64_t handle) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return NATIVE_STUCK;
#ifdef __TARGET_ARCH_arm64
  enum { FP = 544, LINK = 552, SP = 560, PC = 568 };
  u->link = walk_word(0, u->sp + LINK);
#else
  enum { FP = 120, SP = 160, PC = 168 };
#endif
  u->fp = walk_word(0, u->sp + FP);
  u->pc = walk_word(0, u->sp + PC);
  u->sp = walk_word(0, u->sp + SP);
  u->is_interrupted = 1;
  return u->pc ? NATIVE_UNFINISHED : NATIVE_STUCK;
}

// Rewrites an uncommon rule in u->found as a sum with the stack pointer, or with the frame pointer.
WALK_STEP native_simplify_rule(uint64_t handle, uint64_t kind) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return 0;
  if (kind == NATIVE_JIT) return native_guess_jit_rule(handle);
  struct native_rule rule = {NATIVE_FROM_SP, (u->pc & 15) >= 11 ? 2 : 1, NATIVE_SAME, -1};
  if (kind != NATIVE_PLT) {
    const uint64_t place = (kind == NATIVE_THROUGH_SP ? u->sp : u->fp) + 8 * (int64_t)u->found.rule.cfa;
    const uint64_t cfa = walk_word(0, place) + 8 * (int64_t)u->found.rule.return_slot;
    rule.kind = (cfa - u->sp) / 8 < NATIVE_LOST ? NATIVE_FROM_SP : NATIVE_NO_RULE;
    rule.cfa = (int16_t)((cfa - u->sp) / 8);
    rule.fp_slot = u->found.rule.fp_slot;
    // GCC keeps the caller's frame pointer where its own points.
    if (kind == NATIVE_THROUGH_FP) u->fp = walk_word(0, u->fp);
  }
  u->found.rule = rule;
  return 0;
}

WALK_INLINE int native_apply_rule(uint64_t handle, struct unwinder* u) {
  const struct native_rule rule = u->found.rule;
  if (rule.kind == NATIVE_NO_RULE) return NATIVE_STUCK;
  const uint64_t cfa = (rule.kind == NATIVE_FROM_SP ? u->sp : u->fp) + 8 * (int64_t)rule.cfa;
  if (cfa < u->sp) return NATIVE_STUCK;
  if (rule.fp_slot != NATIVE_SAME) {
    u->fp = rule.fp_slot == NATIVE_LOST ? 0 : native_stack_word(handle, u, cfa + 8 * (int64_t)rule.fp_slot);
  }
  if (rule.return_slot == NATIVE_SAME) {
    if (!u->is_interrupted) return NATIVE_STUCK;
    u->pc = u->link;
  } else {
    u->pc = native_stack_word(handle, u, cfa + 8 * (int64_t)rule.return_slot);
    if (!u->window_size) return NATIVE_STUCK;
  }
#ifdef __TARGET_ARCH_arm64
  u->pc &= (1ULL << 48) - 1;  // the rest may be a signature
#endif
  u->sp = cfa;
  u->is_interrupted = 0;
  // A fiber's stack ends so.
  return u->pc ? NATIVE_UNFINISHED : NATIVE_COMPLETE;
}

// Notes the current frame and moves on to its caller. Returns a native_outcome.
WALK_STEP native_step(uint64_t handle) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return NATIVE_STUCK;
  // A call can be a function's last instruction.
  const uint64_t pc = u->pc - !u->is_interrupted;
  const uint64_t count = u->sample.kernel_count + u->sample.user_count++;
  u->addresses[walk_at_most(count, NATIVE_MAX_KERNEL_FRAMES + NATIVE_MAX_FRAMES - 1)] = pc;

  const uint64_t key = walk_mix(u->space.read_ns * 0x589965cc75374cc3ULL, pc);
  const uint32_t index = key % NATIVE_CACHED_RULES;
  struct native_cached_rule* cached = bpf_map_lookup_elem(&native_rules, &index);
  if (!cached) return NATIVE_STUCK;
  u->found.word = cached->word;
  if ((cached->check ^ u->found.word) != key) {
    if (!native_search(handle, pc)) return NATIVE_UNMAPPED;
    cached->word = u->found.word;
    cached->check = u->found.word ^ key;
  }

  const uint64_t mapping = u->found.rule.kind >> NATIVE_KIND_BITS;
  if (mapping && mapping != u->checked_mapping) {
    if (native_is_replaced(handle, mapping - 1)) return NATIVE_REPLACED;
    u->checked_mapping = mapping;
  }
  const uint64_t kind = u->found.rule.kind &= (1 << NATIVE_KIND_BITS) - 1;
  if (kind > NATIVE_FROM_FP) {
    if (kind == NATIVE_ROOT) return NATIVE_COMPLETE;
    if (kind == NATIVE_SIGNAL) return native_leave_handler(handle);
    native_simplify_rule(handle, kind);
  }
  return native_apply_rule(handle, u);
}

WALK_STEP native_batch(uint64_t handle) {
  if (!unwinds_native) return NATIVE_STUCK;
  int outcome = NATIVE_UNFINISHED;
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < NATIVE_BATCH_FRAMES && outcome == NATIVE_UNFINISHED; i++) outcome = native_step(handle);
  return outcome;
}

// Unwinds from the registers and in the space that the unwinder was given.
WALK_STEP native_unwind(uint64_t handle) {
  struct unwinder* u = unwinder_of(handle);
  if (!u) return NATIVE_STUCK;
  u->is_interrupted = 1;
  u->checked_mapping = u->window_size = 0;
  int outcome = NATIVE_UNFINISHED;
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < NATIVE_MAX_FRAMES / NATIVE_BATCH_FRAMES && outcome == NATIVE_UNFINISHED; i++) {
    outcome = native_batch(handle);
  }
  return outcome;
}
