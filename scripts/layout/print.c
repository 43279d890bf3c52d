// Compiled against CRuby's own headers by generate-layout. Prints what rbpf needs to know of that version.
#ifdef MJIT_MIN_HEADER
#include MJIT_MIN_HEADER
#else
// clang-format off
#include "ruby/ruby.h"
#include "internal.h"
#include "vm_core.h"
#include "iseq.h"
#include "method.h"
// clang-format on
#if __has_include("internal/class.h")
#include "internal/class.h"
#endif
#endif

#ifndef MAJOR
#include "ruby/version.h"
#define MAJOR RUBY_API_VERSION_MAJOR
#define MINOR RUBY_API_VERSION_MINOR
#endif
#define SINCE(major, minor) (MAJOR * 100 + MINOR >= (major)*100 + (minor))

#define OFFSET(type, member) __builtin_offsetof(type, member)
#define NUMBER(name, value) __builtin_printf(",\n  \"" #name "\": %ld", (long)(value))
#define FIELD(name, type, member) NUMBER(name, OFFSET(type, member))
#define TEXT(name, value) __builtin_printf(",\n  \"" #name "\": \"%s\"", value)

// What has not changed since 2.6 is a constant in include/rbpf/walk/cruby.h. A Ruby that changes it needs a port.
#define CONSTANT(condition) _Static_assert(condition, #condition)
CONSTANT(sizeof(VALUE) == 8);
CONSTANT(VM_FRAME_MAGIC_MASK == 0x7fff0001 && VM_FRAME_MAGIC_METHOD == 0x11110001);
CONSTANT(VM_FRAME_MAGIC_BLOCK == 0x22220001 && VM_FRAME_MAGIC_CLASS == 0x33330001);
CONSTANT(VM_FRAME_MAGIC_TOP == 0x44440001 && VM_FRAME_MAGIC_CFUNC == 0x55550001);
CONSTANT(VM_FRAME_MAGIC_IFUNC == 0x66660001 && VM_FRAME_MAGIC_EVAL == 0x77770001);
CONSTANT(VM_FRAME_MAGIC_RESCUE == 0x78880001 && VM_FRAME_MAGIC_DUMMY == 0x79990001);
CONSTANT(VM_ENV_FLAG_LOCAL == 0x2 && VM_FRAME_FLAG_BMETHOD == 0x40);
CONSTANT(RUBY_T_MASK == 0x1f && RUBY_T_CLASS == 2 && RUBY_T_MODULE == 3 && RUBY_T_STRING == 5 && RUBY_T_ARRAY == 7);
CONSTANT(RUBY_T_IMEMO == 0x1a && RUBY_T_ICLASS == 0x1c && RUBY_FL_USHIFT == 12);
CONSTANT(imemo_svar == 2 && imemo_ment == 6 && imemo_iseq == 7);
CONSTANT(VM_METHOD_TYPE_ISEQ == 0 && RUBY_ID_SCOPE_SHIFT == 4 && THREAD_RUNNABLE == 0 && THREAD_KILLED == 3);
CONSTANT(VM_METHOD_TYPE_BMETHOD == 4);
CONSTANT(ISEQ_TYPE_BLOCK == 2 && ISEQ_TYPE_RESCUE == 4 && ISEQ_TYPE_ENSURE == 5 && ISEQ_TYPE_EVAL == 6);
CONSTANT(RSTRING_NOEMBED == 0x2000 && RARRAY_EMBED_FLAG == 0x2000 && RARRAY_EMBED_LEN_SHIFT == 15);
CONSTANT(OFFSET(struct RString, as.heap.ptr) == 24 && OFFSET(struct RArray, as.heap.ptr) == 32);
CONSTANT(RUBY_T_HASH == 8 && RUBY_T_SYMBOL == 0x14 && RUBY_SYMBOL_FLAG == 0x0c && ISEQ_TYPE_METHOD == 1);
CONSTANT(OFFSET(struct vm_svar, cref_or_me) == 8);

static void print_frames(void) {
  NUMBER(frame_size, sizeof(rb_control_frame_t));
  FIELD(frame_pc, rb_control_frame_t, pc);
  FIELD(frame_sp, rb_control_frame_t, sp);
  FIELD(frame_iseq, rb_control_frame_t, iseq);
  FIELD(frame_self, rb_control_frame_t, self);
  FIELD(frame_ep, rb_control_frame_t, ep);
#if SINCE(3, 1)
  FIELD(frame_jit_return, rb_control_frame_t, jit_return);
#else
  NUMBER(frame_jit_return, 0);
#endif
  // The interpreter before 3.1, and 3.1's YJIT, make a frame current before they fill it in.
  NUMBER(leaf_may_be_stale, !SINCE(3, 2));
  // The former does so even before it writes the environment.
  NUMBER(leaf_may_be_finished, !SINCE(3, 1));
}

static void print_threads(void) {
  FIELD(ec_stack, rb_execution_context_t, vm_stack);
  FIELD(ec_stack_size, rb_execution_context_t, vm_stack_size);
  FIELD(ec_cfp, rb_execution_context_t, cfp);
  FIELD(ec_fiber, rb_execution_context_t, fiber_ptr);
  FIELD(ec_thread, rb_execution_context_t, thread_ptr);
  FIELD(ec_locals, rb_execution_context_t, local_storage);
  NUMBER(locals_are_id_table, SINCE(3, 0));
#if SINCE(3, 2)
  FIELD(ec_storage, rb_execution_context_t, storage);
#else
  NUMBER(ec_storage, 0);
#endif
  FIELD(thread_vm, rb_thread_t, vm);
  FIELD(thread_ec, rb_thread_t, ec);
#if SINCE(3, 0)
  TEXT(current_ec, "thread_local");
  NUMBER(thread_pthread, 0);
  FIELD(thread_ractor, rb_thread_t, ractor);
  FIELD(vm_main_thread, rb_vm_t, ractor.main_thread);
  FIELD(vm_lock, rb_vm_t, ractor.sync.lock);
  NUMBER(thread_name_after_anchor, OFFSET(rb_thread_t, name) - OFFSET(rb_thread_t, scheduler));
  TEXT(thread_name_anchor, "rb_fiber_scheduler_get");
#else
  TEXT(current_ec, "global");
  FIELD(thread_pthread, rb_thread_t, thread_id);
  NUMBER(thread_ractor, 0);
  // Less the GVL's lock, whose size the platform decides.
  NUMBER(vm_main_thread, OFFSET(rb_vm_t, main_thread) - sizeof(rb_nativethread_lock_t));
  NUMBER(vm_lock, 0);
  // A jump buffer, whose size the build decides, stands before both a thread's name and a fiber's status.
  NUMBER(thread_name_after_anchor, -168);
  TEXT(thread_name_anchor, "rb_fiber_alive_p");
#endif
}

static void print_native_threads(void) {
#if SINCE(3, 2)
  FIELD(thread_native, rb_thread_t, nt);
  FIELD(native_pthread, struct rb_native_thread, thread_id);
#else
  NUMBER(thread_native, 0);
  FIELD(native_pthread, rb_thread_t, thread_id);
#endif
  NUMBER(has_mn_threads, SINCE(3, 3));
}

static void print_methods(void) {
  FIELD(iseq_body, rb_iseq_t, body);
  FIELD(body_type, struct rb_iseq_constant_body, type);
  FIELD(body_size, struct rb_iseq_constant_body, iseq_size);
  FIELD(body_bytecode, struct rb_iseq_constant_body, iseq_encoded);
  FIELD(body_path, struct rb_iseq_constant_body, location.pathobj);
  FIELD(body_label, struct rb_iseq_constant_body, location.label);
  FIELD(body_first_line, struct rb_iseq_constant_body, location.first_lineno);
  NUMBER(first_line_is_fixnum, sizeof(((rb_iseq_location_t*)0)->first_lineno) == sizeof(VALUE));
  FIELD(body_parent, struct rb_iseq_constant_body, parent_iseq);
  FIELD(body_outermost, struct rb_iseq_constant_body, local_iseq);
  FIELD(body_local_count, struct rb_iseq_constant_body, local_table_size);
  FIELD(body_lines, struct rb_iseq_constant_body, insns_info.body);
  FIELD(body_line_count, struct rb_iseq_constant_body, insns_info.size);
  FIELD(body_line_index, struct rb_iseq_constant_body, insns_info.succ_index_table);
  NUMBER(line_entry_size, sizeof(struct iseq_insn_info_entry));
  FIELD(entry_defined_class, rb_callable_method_entry_t, defined_class);
  FIELD(entry_definition, rb_callable_method_entry_t, def);
  FIELD(entry_owner, rb_callable_method_entry_t, owner);
  FIELD(definition_iseq, rb_method_definition_t, body.iseq.iseqptr);
  FIELD(definition_id, rb_method_definition_t, original_id);
#if SINCE(2, 7)
  FIELD(definition_serial, rb_method_definition_t, method_serial);
  NUMBER(extension_serial, 0);
#else
  NUMBER(definition_serial, 0);
  FIELD(extension_serial, rb_classext_t, class_serial);
#endif
#if SINCE(3, 3)
  static const rb_method_definition_t shared = {.aliased = 1};
#elif SINCE(2, 7)
  static const rb_method_definition_t shared = {.alias_count = 0x7ff};
#else
  static const rb_method_definition_t shared = {0};
#endif
  NUMBER(definition_shared_mask, *(const unsigned short*)&shared);
  NUMBER(last_operator_id, tLAST_OP_ID);
}

static void print_classes(void) {
  NUMBER(singleton_flag, RUBY_FL_SINGLETON);
#if SINCE(4, 0)
  FIELD(class_super, struct RClass_and_rb_classext_t, classext.super);
#else
  FIELD(class_super, struct RClass, super);
#endif
#if SINCE(3, 3)
  TEXT(class_names, "fields");
  FIELD(class_mark, struct RClass_and_rb_classext_t, classext.classpath);
  FIELD(class_attached, struct RClass_and_rb_classext_t, classext.as.singleton_class.attached_object);
  NUMBER(class_mark_hops, 1);
  FIELD(class_extension, struct RClass_and_rb_classext_t, classext);
  FIELD(extension_path, rb_classext_t, classpath);
  FIELD(extension_attached, rb_classext_t, as.singleton_class.attached_object);
  static const rb_classext_t permanent = {.permanent_classpath = 1};
  const unsigned char* bytes = (const unsigned char*)&permanent;
  unsigned bit = 0;
  while (!(bytes[bit / 8] >> bit % 8 & 1)) bit++;
  NUMBER(extension_permanent_bit, bit);
#elif SINCE(3, 2)
  TEXT(class_names, "shapes");
  NUMBER(class_mark, sizeof(struct RClass) + OFFSET(rb_classext_t, iv_ptr));
  NUMBER(class_attached, 0);
  NUMBER(class_mark_hops, 2);
  NUMBER(class_extension, sizeof(struct RClass));
  FIELD(extension_variables, rb_classext_t, iv_ptr);
  NUMBER(shape_size, sizeof(rb_shape_t));
  FIELD(shape_name, rb_shape_t, edge_name);
  FIELD(shape_next_index, rb_shape_t, next_iv_index);
  FIELD(shape_parent, rb_shape_t, parent_id);
#else
  TEXT(class_names, "table");
#if SINCE(2, 7)
  FIELD(class_mark, struct RClass, class_serial);
#else
  NUMBER(class_mark, 0);
#endif
  NUMBER(class_attached, 0);
  NUMBER(class_mark_hops, 0);
  FIELD(class_extension, struct RClass, ptr);
  FIELD(extension_variables, rb_classext_t, iv_tbl);
#endif
}

static void print_objects(void) {
  NUMBER(string_length_in_flags, !SINCE(3, 2));
  NUMBER(array_length_mask, RARRAY_EMBED_LEN_MASK >> RARRAY_EMBED_LEN_SHIFT);
  NUMBER(hash_is_inline, SINCE(3, 3));
  NUMBER(old_flags, RUBY_FL_PROMOTED);
}

// These structs are private to gc.c and cont.c. rbpf finds one field of each in the machine code and counts from it.
static void print_private(void) {
  NUMBER(major_count_before_count, SINCE(3, 0) ? 48 : SINCE(2, 7) ? 40 : 32);
  NUMBER(has_compaction, SINCE(2, 7));
  NUMBER(fiber_prev_before_status, SINCE(3, 0) ? 16 : 8);
}

// Private too, or so in some version. rbpf checks them against the live VM.
static void print_allocator(void) {
  NUMBER(pool_count, SINCE(3, 2) ? 5 : SINCE(3, 1) ? 1 : 0);
  NUMBER(pool_allocated, SINCE(4, 0) ? 40 : SINCE(3, 4) ? 32 : SINCE(3, 3) ? 48 : 0);
  NUMBER(objspace_allocated, SINCE(3, 3) ? 0 : 24);
  NUMBER(page_freelist, SINCE(3, 4) ? 48 : 40);
  NUMBER(cache_after_stderr, SINCE(4, 0) ? 32 : 24);
  NUMBER(cache_is_pointer, SINCE(3, 4));
  NUMBER(cache_page, SINCE(3, 2) ? 16 : 8);
  NUMBER(cache_stride, SINCE(4, 0) ? 24 : 16);
}

int main(void) {
  __builtin_printf("{\n  \"version\": \"%d.%d\"", MAJOR, MINOR);
  print_frames();
  print_threads();
  print_native_threads();
  print_methods();
  print_classes();
  print_objects();
  print_private();
  print_allocator();
  __builtin_printf("\n}\n");
}
