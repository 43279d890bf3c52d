// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A watchpoint on the page that an allocator is filling. It fires when the next page is taken, by the allocation that
// found the last one full, and when a collection takes the page away.
#pragma once

#include "events.bpf.h"

enum { FREE_SLOT_NEXT = 8, MAX_PAGE_SLOTS = 2048 };

struct watch watches[MAX_WATCHES] = {};
uint64_t trap_ns = 0;  // what a hit costs outside this program

// How CRuby's heap_page begins.
struct page_header {
  uint16_t slot_size, total_slots, free_slots;
};

// The slots of a page that has just been taken, or 0 if the address holds no such page any more.
__attribute__((noinline)) int free_slots_of(uint64_t page, uint64_t slot_size) {
  struct page_header header = {};
  walk_read(0, &header, sizeof header, page);
  if (header.slot_size != slot_size || header.total_slots > MAX_PAGE_SLOTS) return 0;
  // A compiler may have put the store that clears the count first.
  return (int)walk_at_most(header.free_slots ? header.free_slots : header.total_slots, MAX_PAGE_SLOTS);
}

__attribute__((noinline)) int length_of_freelist(uint64_t head) {
  int length = 0;
  WALK_KEEP_LOOP
  for (uint64_t slot = walk_word(0, head); slot && length < MAX_PAGE_SLOTS; length++) {
    slot = walk_word(0, slot + FREE_SLOT_NEXT);
  }
  return length;
}

// A sample's detail is the turn and a number of slots: those of a new page, or with no occurrence, those of the last
// page that were never used.
WALK_INLINE void sample_page(struct watch* watch, struct process* process) {
  const uint64_t page = walk_word(0, watch->address);
  const uint64_t sharer = walk_masked(process->pid, WATCH_SHARERS - 1);
  const uint64_t last_page = watch->last[sharer].process == process->id ? watch->last[sharer].page : 0;
  watch->last[sharer].page = page;
  watch->last[sharer].process = process->id;
  const uint32_t slots = page        ? free_slots_of(page, watch->slot_size)
                         : last_page ? length_of_freelist(last_page + watch->page_freelist)
                                     : 0;
  if (page) watch->objects += slots;
  uint32_t handle = 0;
  struct walker* w = slots ? begin_event(&handle, page != 0, 0, watch->turn << 16 | slots) : 0;
  if (!w) return;
  fill_sample(handle, w, process, WALK_BY_VM);
  send_event(handle, w, process);
}

SEC("?perf_event")
int on_page(struct bpf_perf_event_data* context) {
  struct watch* watch = &watches[walk_masked(watches[1].address == context->addr, 1)];
  const uint64_t start = bpf_ktime_get_ns();
  struct process* process = counted_process();
  if (process) sample_page(watch, process);
  watch->hits++;
  watch->hitters |= (uint64_t)1 << (bpf_get_current_pid_tgid() >> 32) % 64;
  __sync_fetch_and_add(&watch->stolen_ns, bpf_ktime_get_ns() - start + trap_ns);
  return 0;
}
