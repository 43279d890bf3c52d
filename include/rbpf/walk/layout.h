// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the walk must be told about a Ruby build and about one process that runs it.
#pragma once

#include <stdint.h>

// Byte offsets, named STRUCT_MEMBER, unless the name says otherwise. 0 stands for "this Ruby has none" wherever
// the member cannot be a struct's first. These come from layouts/*.json.
// clang-format off
#define WALK_LAYOUT_FIELDS(X) \
  X(frame_size) X(frame_pc) X(frame_sp) X(frame_iseq) X(frame_self) X(frame_ep) X(frame_jit_return) \
  X(leaf_may_be_stale) X(leaf_may_be_finished) \
  X(ec_stack) X(ec_stack_size) X(ec_cfp) X(ec_fiber) X(ec_thread) \
  X(ec_locals) X(locals_are_id_table) X(ec_storage) X(hash_is_inline) X(last_operator_id) \
  X(thread_vm) X(thread_ec) X(thread_pthread) X(thread_ractor) \
  X(iseq_body) X(body_type) X(body_size) X(body_bytecode) X(body_path) X(body_label) X(body_first_line) \
  X(body_parent) X(body_outermost) \
  X(entry_definition) X(entry_owner) X(definition_iseq) X(definition_id) X(definition_serial) \
  X(definition_shared_mask) X(singleton_flag) X(class_mark) X(class_mark_hops) X(class_attached) \
  X(class_super) X(class_extension) X(extension_serial) \
  X(string_length_in_flags) X(array_length_mask) X(old_flags) X(has_compaction)

// These drift between builds and patch releases, so they come from the binary. The count of compactions follows that
// of major collections.
#define WALK_BUILD_FIELDS(X) \
  X(thread_status) X(thread_name) X(fiber_prev) X(vm_lock_owner) X(gc_flags) X(gc_count) X(gc_major_count)
// clang-format on

#define WALK_DECLARE(name) uint16_t name;

// Aligned, so that it is copied by words.
struct __attribute__((aligned(8))) walk_layout {
  WALK_LAYOUT_FIELDS(WALK_DECLARE)
  WALK_BUILD_FIELDS(WALK_DECLARE)
};

enum walk_ec_place {
  WALK_EC_GLOBAL,       // at ec_offset, for whichever thread holds the GVL
  WALK_EC_STATIC_TLS,   // at ec_offset from the thread pointer
  WALK_EC_DYNAMIC_TLS,  // at ec_offset in the TLS block that the thread's DTV lists at dtv_slot
};

enum { WALK_MAX_MARKS = 4, WALK_MAX_TAGS = 8 };

enum walk_mark_kind {
  WALK_CLASS_OF_SELF,
  WALK_CLASS_OF_ARGUMENT,
  WALK_CLASS_OF_SELF_AND_ARGUMENT,  // whose text is wanted
};

// A method whose frames say which request or job a thread is in. It is known by its bytecode, which never moves.
struct walk_mark {
  uint64_t bytecode;
  uint32_t size;      // in bytes; 0 if there is no mark
  uint16_t argument;  // how many bytes the first one lies below a frame's ep
  uint16_t kind;
};

// A key of `Thread#[]` or `Fiber.[]` whose value is wanted.
struct walk_tag {
  uint64_t name;  // from walk_name_hash; 0 if there is no tag
  uint64_t is_in_fiber;
};

// Addresses in one process.
struct walk_vm {
  uint64_t vm;
  uint64_t objspace;
  uint64_t symbol_table;
  uint64_t zjit_entry;  // of a word that is set once ZJIT is on; 0 without ZJIT
  uint64_t ec_offset;
  int32_t dtv_pointer;  // from the thread pointer
  uint32_t dtv_slot;
  uint32_t ec_place;
  // The kernel has one layout for each version, so that no number of builds can fill its table.
  uint32_t layout_index;
  // From a thread's Ractor, or from the VM on Ruby 2. 0 if they were not found.
  uint16_t gvl_holder, gvl_queue;
  WALK_BUILD_FIELDS(WALK_DECLARE)
  struct walk_mark marks[WALK_MAX_MARKS];
};
