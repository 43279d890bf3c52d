// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A uprobe on CRuby's setup_exception(ec, tag, exception, cause), through which every raise passes once.
#pragma once

#include "events.bpf.h"

#ifdef __TARGET_ARCH_arm64
enum { THIRD_ARGUMENT = 2 };
#else
enum { THIRD_ARGUMENT = 12 };
#endif

SEC("?uprobe")
int on_raise(const uint64_t* registers) {
  struct process* process = counted_process();
  if (!process) return 0;
  const uint64_t exception = registers[THIRD_ARGUMENT];
  const uint32_t count = weigh_event(walk_word(0, exception + 8), bpf_ktime_get_ns());
  uint32_t handle = 0;
  struct walker* w = count ? begin_event(&handle, count, 0, 0) : 0;
  if (!w) return 0;
  fill_sample(handle, w, process, WALK_BY_VM);
  walk_note_class(handle, exception, WALK_ABOUT_EVENT, 0);
  send_event(handle, w, process);
  return 0;
}
