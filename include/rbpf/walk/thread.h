// SPDX-License-Identifier: MIT OR GPL-2.0-only
// From a native thread to its Ruby thread, its fibers and a finished sample.
#pragma once

#include "rbpf/walk/stack.h"

enum { WALK_THREAD_BATCH = 64 };

// A pthread_t is the thread pointer, or the address of a small struct beside it.
WALK_INLINE int walk_runs_on(const struct walker* w, uint64_t thread_pointer) {
  return walk_word(&w->view, w->thread + w->view.layout.thread_pthread) - thread_pointer + 4096 < 8192;
}

// Moves w->thread along the VM's circular list. Returns 1 at the thread, -1 back at `first`, and 0 to go on.
WALK_STEP walk_seek_thread(uint64_t handle, uint64_t thread_pointer, uint64_t first) {
  struct walker* w = walker_of(handle);
  if (!w) return -1;
  for (unsigned i = 0; i < WALK_THREAD_BATCH; i++) {
    if (walk_runs_on(w, thread_pointer)) return 1;
    w->thread = walk_word(&w->view, w->thread);
    if (w->thread == first || !w->thread) return -1;
  }
  return 0;
}

// The execution context of the native thread with this thread pointer, or 0.
WALK_INLINE uint64_t walk_context_of(uint64_t handle, struct walker* w, uint64_t thread_pointer) {
  const struct walk_view* view = &w->view;
  if (w->vm.ec_place == WALK_EC_STATIC_TLS) return walk_word(view, thread_pointer + w->vm.ec_offset);
  if (w->vm.ec_place == WALK_EC_DYNAMIC_TLS) {
    const uint64_t owner = walk_key(w->sample.process, thread_pointer, w->sample.tid);
    if (w->tls_owner == owner) return walk_word(view, w->tls_block + w->vm.ec_offset);
    w->tls_block = walk_word(view, walk_word(view, thread_pointer + w->vm.dtv_pointer) + w->vm.dtv_slot);
    const uint64_t ec = walk_word(view, w->tls_block + w->vm.ec_offset);
    // A thread gets its block only when it first needs it, and then keeps it.
    w->tls_owner = ec ? owner : 0;
    return ec;
  }
  // The global names the GVL's holder, which this thread need not be.
  const uint64_t holder = walk_word(view, walk_word(view, w->vm.ec_offset) + view->layout.ec_thread);
  w->thread = holder;
  for (unsigned i = 0; i < WALK_THREAD_BATCH; i++) {
    const int found = walk_seek_thread(handle, thread_pointer, holder);
    if (found > 0) return walk_word(view, w->thread + view->layout.thread_ec);
    if (found < 0) break;
  }
  w->thread = 0;
  return 0;
}

// Lists a context's frames and leaves its resumer's context in w->entry. Returns their number, or -1.
WALK_STEP walk_list_fiber(uint64_t handle, uint64_t ec) {
  struct walker* w = walker_of(handle);
  if (!w) return -1;
  const struct walk_layout* layout = &w->view.layout;
  if (walk_read(&w->view, w->copy, sizeof w->copy, ec)) {
    w->sample.activity = WALK_NOT_ATTACHED;
    return -1;
  }
  const uint64_t thread = walk_member(w->copy, layout->ec_thread);
  if (w->fiber_count ? thread != w->thread : walk_word(&w->view, thread + layout->thread_vm) != w->vm.vm) return -1;
  w->thread = thread;

  struct walk_fiber* fiber = &w->fibers[walk_masked(w->fiber_count, WALK_MAX_FIBERS - 1)];
  fiber->values = walk_member(w->copy, layout->ec_stack);
  fiber->leaf = walk_member(w->copy, layout->ec_cfp);
  // The outermost frame is a dummy.
  fiber->end = fiber->values + 8 * walk_member(w->copy, layout->ec_stack_size) - layout->frame_size;
  const uint64_t size = fiber->end - fiber->leaf;
  if (fiber->leaf < fiber->values || size >> 30 || size % layout->frame_size) return -1;
  w->fiber_count++;

  // A context lies inside its fiber.
  const uint64_t own = walk_member(w->copy, layout->ec_fiber);
  const uint64_t resumer = walk_word(&w->view, own + layout->fiber_prev);
  w->entry = resumer ? resumer + (ec - own) : 0;
  return (int)(size / layout->frame_size);
}

WALK_INLINE uint64_t walk_thread_status(const struct walker* w) {
  return walk_word(&w->view, w->thread + w->view.layout.thread_status) & RUBY_THREAD_STATUS_MASK;
}

// The collector's flag is one for the process. The thread that collects is not in a blocking call and, where there
// are several Ractors, has the VM's lock.
WALK_INLINE int walk_is_collector(const struct walker* w) {
  const struct walk_layout* layout = &w->view.layout;
  if (walk_thread_status(w) != RUBY_THREAD_RUNNABLE) return 0;
  const uint64_t owner = layout->vm_lock_owner ? walk_word(&w->view, w->vm.vm + layout->vm_lock_owner) : 0;
  return !owner || owner == walk_word(&w->view, w->thread + layout->thread_ractor);
}

WALK_STEP walk_note_gc(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  w->gc = walk_read_gc(&w->view, w->vm.objspace);
  // A page that is swapped out reads as zeros, which must not pass for an epoch that lasts.
  if (!w->gc.is_readable) w->gc.cycles = w->gc.major_cycles = w->sample.time_ns >> 8;
  const enum walk_gc_phase phase = walk_phase(&w->gc);
  w->sample.gc_epoch = walk_epoch(&w->gc, phase);
  w->stamp = walk_mix(w->sample.process, w->sample.gc_epoch);
  uint64_t other = walk_old_epoch(&w->gc);
  // While objects move, a lane's last stack still holds if it dates from this cycle's marking and no Ruby code can
  // have run since. Its frames include their pc, which does not move.
  if (phase == WALK_MOVING) {
    const int is_atomic = (w->gc.flags & RUBY_GC_MODE_MASK) == RUBY_GC_COMPACTING;
    other = walk_epoch(&w->gc, is_atomic ? WALK_MARKING : WALK_MOVING);
  }
  w->old_stamp = walk_mix(w->sample.process, other);
  const enum walk_gc_activity activity = walk_gc_activity_of(&w->gc);
  if (activity != WALK_NO_GC && walk_is_collector(w)) w->sample.gc_activity = activity;
  return 0;
}

// Returns whether the thread has a name.
WALK_STEP walk_note_name(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  const uint64_t value = walk_word(&w->view, w->thread + w->view.layout.thread_name);
  // A name is frozen, so the same object is the same text.
  if (walk_is_object(value) && w->name_key == value + w->stamp) return 1;
  const struct walk_span name = walk_span_of(&w->view, value, RUBY_STRING);
  if (!name.address || !name.length) return 0;
  const uint64_t size = walk_at_most(name.length, WALK_THREAD_NAME_SIZE - 1);
  walk_read(&w->view, w->sample.thread_name, size, name.address);
  w->sample.thread_name[size] = 0;
  w->name_key = value + w->stamp;
  return 1;
}

// Starts a sample with no frames. The caller has set the rest of its header.
WALK_INLINE void walk_begin(struct walker* w, enum walk_activity activity) {
  w->sample.activity = activity;
  w->sample.gc_activity = WALK_NO_GC;
  w->sample.count = w->sample.thread = w->fiber_depth = 0;
  w->note_count = w->has_name = w->news = w->identified = w->is_lost = w->depth = w->fiber_count = w->thread = 0;
}

// Fills the sample from an execution context. The caller then sends it with walk_flush.
WALK_STEP walk_context(uint64_t handle, uint64_t ec) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  w->ec = ec;
  uint64_t total = 0;
  for (unsigned i = 0; i < WALK_MAX_FIBERS && ec; i++) {
    const int count = walk_list_fiber(handle, ec);
    if (count < 0) break;
    total += (uint32_t)count;
    ec = w->entry;
  }
  if (!w->thread) return 0;
  w->sample.thread = w->thread;
  walk_note_gc(handle);
  w->has_name = walk_note_name(handle) != 0;
  if (ec && w->fiber_count) {
    walk_add(w, w->fiber_count == WALK_MAX_FIBERS ? WALK_TRUNCATED : WALK_UNREADABLE, 0, 0, 0);
  }
  walk_span_marks(w);
  walk_fibers(handle, total);
  if (w->depth) {
    w->sample.activity = WALK_IN_RUBY;
  } else if (walk_thread_status(w) == RUBY_THREAD_KILLED) {
    w->sample.activity = WALK_EXITING;
  }
  return 0;
}
