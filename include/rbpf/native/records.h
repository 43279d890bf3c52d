// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel's unwinder of native stacks is given, and what it sends.
#pragma once

#include <stdint.h>

// How to find a frame's CFA, which is its caller's stack pointer.
enum native_rule_kind {
  NATIVE_NO_RULE,
  NATIVE_FROM_SP,  // the register plus `cfa`
  NATIVE_FROM_FP,
  NATIVE_THROUGH_SP,  // x86-64: the word at the register plus `cfa`, plus `return_slot`
  NATIVE_THROUGH_FP,
  NATIVE_PLT,     // x86-64: a stub that pushes a word on its way
  NATIVE_SIGNAL,  // the registers are in a ucontext
  NATIVE_ROOT,
  NATIVE_JIT,
};

enum {
  NATIVE_SAME = 0,      // as a slot: the value is still in its register
  NATIVE_LOST = 32767,  // as a slot: it is somewhere that a rule cannot describe
  NATIVE_KIND_BITS = 4,
  NATIVE_MAX_MAPPINGS = 1 << (16 - NATIVE_KIND_BITS),
  NATIVE_MAX_ROWS = 1 << 22,
  NATIVE_MAX_FRAMES = 4096,
  NATIVE_MAX_KERNEL_FRAMES = 127,
  NATIVE_PAGE_ROWS = 256,
  NATIVE_PAGE_MAPPINGS = 64,
  NATIVE_SLAB_PAGES = 512,
  NATIVE_MAX_SLABS = 128,
};

// All distances are in words, and slots are counted from the CFA.
struct native_rule {
  uint16_t kind;  // in the bits that are left, the kernel counts to the mapping whose marks it must check
  int16_t cfa;
  int16_t fp_slot;
  int16_t return_slot;
};

// Holds from its link-time address up to the next row's.
struct native_row {
  uint32_t address;
  struct native_rule rule;
};

// Rows or mappings, in order of address, in consecutive pages.
struct native_extent {
  uint32_t first_page;
  uint32_t count;
};

// A word of a file, at its link-time address.
struct native_mark {
  uint32_t address;
  uint32_t value;
};

struct native_mapping {
  uint64_t start;
  uint64_t end;
  uint64_t bias;
  struct native_extent rows;  // none for generated code
  // These tell the file from another that may be mapped in its place. They have no address where that cannot happen.
  struct native_mark identity;  // in a page that need not be present
  struct native_mark presence;  // in one that always is, even in a fork
};

union native_page {
  struct native_row rows[NATIVE_PAGE_ROWS];
  struct native_mapping mappings[NATIVE_PAGE_MAPPINGS];
};

// The code of one process, which holds for its later forks too.
struct native_space {
  uint64_t read_ns;  // monotonic, and different in each space
  uint64_t vm;       // tells a fork from a child that has run exec
  uint64_t ruby_start;
  uint64_t ruby_end;
  struct native_extent mappings;
};

enum native_outcome {
  NATIVE_UNFINISHED,
  NATIVE_COMPLETE,
  NATIVE_STUCK,     // on code with no rule, or on a stack that cannot be read
  NATIVE_UNMAPPED,  // on an address outside all known code
  NATIVE_REPLACED,  // on a file that is no longer the one that is known
  NATIVE_NO_USER_STACK,
};

// Precedes its walk_sample. The kernel's addresses follow and then the process's, each leaf first. A caller's address
// lies inside its call instruction.
struct native_sample {
  uint8_t type;
  uint8_t outcome;
  uint16_t kernel_count;
  uint16_t user_count;
  uint16_t fiber_depth;  // how many of the Ruby frames belong to other fibers, which have other machine stacks
  uint64_t lane;
  uint64_t time_ns;  // its walk_sample's
};
