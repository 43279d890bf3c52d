// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What is the same in every supported CRuby. scripts/layout/print.c asserts it of each version's headers.
#pragma once

enum {
  // An object's first word.
  RUBY_TYPE_MASK = 0x1f,
  RUBY_CLASS = 0x02,
  RUBY_MODULE = 0x03,
  RUBY_STRING = 0x05,
  RUBY_ARRAY = 0x07,
  RUBY_HASH = 0x08,
  RUBY_SYMBOL = 0x14,
  RUBY_INCLUDED_MODULE = 0x1c,
  RUBY_INTERNAL_MASK = 0xf01f,
  RUBY_SPECIAL_VARIABLES = 0x201a,
  RUBY_METHOD_ENTRY = 0x601a,
  RUBY_ISEQ = 0x701a,
  RUBY_STRING_ON_HEAP = 0x2000,
  RUBY_STRING_STATIC = 1 << 30,
  RUBY_ARRAY_EMBEDDED = 0x2000,
  RUBY_HASH_IS_TABLE = 0x8000,
  RUBY_HASH_BOUND_SHIFT = 20,

  RUBY_STATIC_SYMBOL = 0x0c,  // the low byte, below its ID
  RUBY_SYMBOL_NAME = 24,      // in one that is an object

  // An st_table keeps its entries in order: each a hash, a key and a value.
  RUBY_TABLE_FIRST = 32,
  RUBY_TABLE_END = 40,
  RUBY_TABLE_ENTRIES = 48,

  // An environment's flags.
  RUBY_FRAME_KIND_MASK = 0x7fff0001,
  RUBY_METHOD_FRAME = 0x11110001,
  RUBY_BLOCK_FRAME = 0x22220001,
  RUBY_CLASS_FRAME = 0x33330001,
  RUBY_TOP_FRAME = 0x44440001,
  RUBY_C_FRAME = 0x55550001,
  RUBY_C_BLOCK_FRAME = 0x66660001,
  RUBY_EVAL_FRAME = 0x77770001,
  RUBY_RESCUE_FRAME = 0x78880001,
  RUBY_DUMMY_FRAME = 0x79990001,
  RUBY_ENV_LOCAL = 0x02,
  RUBY_FRAME_FINISH = 0x20,  // its `leave` returns from vm_exec
  RUBY_ENV_DEFINE_METHOD = 0x40,

  RUBY_ISEQ_METHOD = 1,
  RUBY_ISEQ_BLOCK = 2,
  RUBY_ISEQ_RESCUE = 4,
  RUBY_ISEQ_ENSURE = 5,
  RUBY_ISEQ_EVAL = 6,

  RUBY_DEFINITION_TYPE_MASK = 0xf,
  RUBY_DEFINITION_ISEQ = 0,
  RUBY_DEFINITION_BLOCK = 4,

  RUBY_THREAD_STATUS_MASK = 3,
  RUBY_THREAD_RUNNABLE = 0,
  RUBY_THREAD_KILLED = 3,
  RUBY_THREAD_DEDICATED = 4,  // beside the status, where there are M:N threads

  // The collector's flags.
  RUBY_GC_MODE_MASK = 3,
  RUBY_GC_MARKING = 1,
  RUBY_GC_SWEEPING = 2,
  RUBY_GC_COMPACTING = 3,
  RUBY_GC_RUNNING = 0x20,
  RUBY_GC_WILL_COMPACT = 0x40,
};
