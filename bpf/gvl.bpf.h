// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Who holds the sampled thread's GVL, and who waits for it.
#pragma once

#include "sample.bpf.h"

uint64_t timer_period = 0;  // which grows if sampling costs too much

enum { NODES_PER_NOTE = WALK_NOTE_TEXT_SIZE / 8 - 1, MAX_QUEUE_NOTES = 160 };

// Notes the next few nodes of the queue, from w->entry on. Returns whether more follow.
WALK_STEP note_waiters(uint64_t handle, uint64_t holder, uint64_t head) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  struct walk_note* note = walk_draft_note(w, WALK_ABOUT_GVL, 0);
  note->words[0] = holder;
  WALK_KEEP_LOOP
  for (unsigned i = 1; i <= NODES_PER_NOTE && w->entry && w->entry != head; i++) {
    if (w->entry - w->thread < w->view.layout.thread_name) w->sample.detail |= WALK_IS_QUEUED;
    w->sample.detail += (uint64_t)1 << WALK_WAITERS_SHIFT;
    note->words[i] = w->entry;
    note->length = i;
    w->entry = walk_word(&w->view, w->entry + 8);
  }
  if (note->length) walk_keep_note(w);
  return w->entry && w->entry != head;
}

WALK_STEP note_gvl(uint64_t handle) {
  struct walker* w = walker_of(handle);
  if (!w) return 0;
  w->sample.detail = 0;
  if (!w->thread || !w->vm.gvl_queue) return 0;
  const struct walk_view* view = &w->view;
  const uint64_t ractor =
      view->layout.thread_ractor ? walk_word(view, w->thread + view->layout.thread_ractor) : w->vm.vm;
  const uint64_t holder = walk_word(view, ractor + w->vm.gvl_holder);
  w->sample.detail = (walk_word(view, w->thread + view->layout.thread_status) & 0xff) << WALK_STATUS_SHIFT;
  if (holder == w->thread) {
    w->sample.detail |= WALK_HOLDS_GVL;
  } else {
    w->sample.gc_activity = WALK_NO_GC;
  }
  // Backwards, since the newest are the ones that user space may not know of.
  const uint64_t head = ractor + w->vm.gvl_queue;
  w->entry = walk_word(view, head + 8);
  WALK_KEEP_LOOP
  for (unsigned i = 0; i < MAX_QUEUE_NOTES && note_waiters(handle, holder, head); i++) {
  }
  return 0;
}
