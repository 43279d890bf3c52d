// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The collector's state, which says for how long an address keeps its meaning.
#pragma once

#include "rbpf/walk/objects.h"
#include "rbpf/walk/records.h"

// An object that is in use at some moment is neither freed nor moved while the epoch stays the same, unless the
// phase is WALK_MOVING. Marking is a phase of its own because what dies during it is freed in the same cycle.
enum walk_gc_phase { WALK_SETTLED, WALK_MARKING, WALK_MOVING };

struct walk_gc {
  uint64_t flags;
  uint64_t cycles;
  uint64_t major_cycles;
  uint64_t compactions;
  uint64_t adds_up;  // the layout is right about the counters, which no check can show until there has been a cycle
  uint64_t is_readable;
};

WALK_INLINE struct walk_gc walk_read_gc(const struct walk_view* view, uint64_t objspace) {
  const struct walk_layout* layout = &view->layout;
  uint64_t counters[16] = {0};
  const uint64_t minor_count = layout->gc_major_count - 8;
  const int is_readable = !walk_read(view, counters, 64, objspace + minor_count);
  struct walk_gc gc = {
      walk_word(view, objspace + layout->gc_flags), 0, counters[1], counters[2], 0, (uint64_t)is_readable};
  gc.cycles = walk_member(counters, layout->gc_count - minor_count);
  gc.adds_up = gc.cycles - gc.major_cycles - counters[0] <= 1;
  if (!layout->has_compaction) {
    gc.flags &= ~(uint64_t)RUBY_GC_WILL_COMPACT;
    gc.compactions = 0;
  }
  return gc;
}

WALK_INLINE enum walk_gc_phase walk_phase(const struct walk_gc* gc) {
  if ((gc->flags & RUBY_GC_MODE_MASK) == RUBY_GC_MARKING) return WALK_MARKING;
  return gc->flags & RUBY_GC_WILL_COMPACT ? WALK_MOVING : WALK_SETTLED;
}

enum { WALK_EPOCH_COMPACTIONS_SHIFT = 42 };

WALK_INLINE uint64_t walk_epoch(const struct walk_gc* gc, enum walk_gc_phase phase) {
  return gc->compactions << WALK_EPOCH_COMPACTIONS_SHIFT | gc->cycles << 2 | phase;
}

// The same for old objects, which only a major collection frees. Differs from every epoch above.
WALK_INLINE uint64_t walk_old_epoch(const struct walk_gc* gc) {
  return gc->compactions << WALK_EPOCH_COMPACTIONS_SHIFT | (gc->adds_up ? gc->major_cycles : gc->cycles) << 2 | 3;
}

WALK_INLINE enum walk_gc_activity walk_gc_activity_of(const struct walk_gc* gc) {
  const uint64_t mode = gc->flags & RUBY_GC_MODE_MASK;
  if (!(gc->flags & RUBY_GC_RUNNING)) return WALK_NO_GC;
  if (mode == RUBY_GC_MARKING) return WALK_GC_MARKING;
  if (mode == 0) return WALK_GC_OTHER;
  return gc->flags & RUBY_GC_WILL_COMPACT ? WALK_GC_COMPACTING : WALK_GC_SWEEPING;
}
