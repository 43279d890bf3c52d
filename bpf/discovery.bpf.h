// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which of a host's processes are worth a look. Most programs are no Ruby, and user space never hears of them.
#pragma once

#include "maps.bpf.h"

enum { MAX_CGROUP_DEPTH = 32, STRANGER_SLOTS = 4096, STRANGER_PATIENCE_NS = 250000000, STRANGER_MAX_DOUBLINGS = 8 };

const volatile uint32_t cgroup_count = 0;
uint64_t cgroup_ids[MAX_CGROUPS] = {};
uint64_t own_namespace = 0;

// When user space last looked at a process that is not followed. A collision only costs another look.
struct stranger {
  uint64_t start_time;
  uint64_t program;  // changes with an exec or a dlopen
  uint64_t asked_ns;
  uint64_t asks;
};
MAP(strangers, BPF_MAP_TYPE_ARRAY, STRANGER_SLOTS, struct stranger);

// A global function, so that the verifier goes through its loops once. It walks the parents itself, since Linux 5.10
// gives ancestors' ids neither to perf programs nor for another task.
__attribute__((noinline)) int is_below_wanted_cgroup(uint64_t cgroup_address) {
  const struct cgroup* cgroup = (const struct cgroup*)cgroup_address;
  for (unsigned depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
    const uint64_t id = BPF_CORE_READ(cgroup, kn, id);
    for (unsigned i = 0; i < MAX_CGROUPS && i < cgroup_count; i++) {
      if (id && cgroup_ids[i] == id) return 1;
    }
    // A cgroup begins with its `self`.
    cgroup = (const struct cgroup*)BPF_CORE_READ(cgroup, self.parent);
  }
  return 0;
}

WALK_INLINE uint64_t namespace_at_own_level(struct task_struct* task) {
  const struct pid* pid = BPF_CORE_READ(task, thread_pid);
  if (BPF_CORE_READ(pid, level) < pid_level) return 0;
  const char* numbers = (const char*)pid + bpf_core_field_offset(struct pid, numbers);
  const struct upid* own = (const struct upid*)(numbers + pid_level * bpf_core_type_size(struct upid));
  return (uint64_t)BPF_CORE_READ(own, ns);
}

// Whether a process is a live user program that rbpf can name, in a cgroup that was asked for.
WALK_INLINE int is_in_scope(struct task_struct* task) {
  if (cgroup_count && !is_below_wanted_cgroup((uint64_t)BPF_CORE_READ(task, cgroups, dfl_cgrp))) return 0;
  return own_namespace && namespace_at_own_level(task) == own_namespace && visible_id(task) != own_pid &&
         BPF_CORE_READ(task, mm, exe_file) && BPF_CORE_READ(task, signal, live.counter);
}

// True of `puma`, `bundle` and every other script too, since the executable is the interpreter.
WALK_INLINE int is_named_ruby(struct task_struct* task) {
  char name[4] = {0};
  bpf_probe_read_kernel(name, sizeof name, BPF_CORE_READ(task, mm, exe_file, f_path.dentry, d_name.name));
  return name[0] == 'r' && name[1] == 'u' && name[2] == 'b' && name[3] == 'y';
}

// A Ruby under another name, or inside another program, is found once it runs. Short programs are passed over, and one
// that keeps mapping code, as a JIT does, is looked at less and less often.
WALK_INLINE int deserves_a_look(struct task_struct* task) {
  const uint64_t now = bpf_ktime_get_ns();
  const uint64_t start_time = BPF_CORE_READ(task, group_leader, start_time);
  const uint32_t slot = (uint32_t)BPF_CORE_READ(task, tgid) % STRANGER_SLOTS;
  struct stranger* known = bpf_map_lookup_elem(&strangers, &slot);
  if (!known || now - start_time < STRANGER_PATIENCE_NS) return 0;
  const struct mm_struct* mm = BPF_CORE_READ(task, mm);
  const uint64_t program = (uint64_t)mm ^ BPF_CORE_READ(mm, exec_vm) << 32;
  const int is_same = known->start_time == start_time;
  const uint64_t asks = is_same ? walk_at_most(known->asks, STRANGER_MAX_DOUBLINGS) : 0;
  if ((is_same && known->program == program) || now - known->asked_ns < (uint64_t)STRANGER_PATIENCE_NS << asks)
    return 0;
  if (!is_in_scope(BPF_CORE_READ(task, group_leader))) return 0;
  *known = (struct stranger){start_time, program, now, asks + 1};
  return 1;
}

uint64_t woken_ns = 0;

// A wake-up costs as much as a sample, and among many processes most samples have a frame that is new. It must be read
// before its process exits, which the older it is, the less likely it is to do soon.
WALK_INLINE int is_time_to_wake(const struct process* process, uint64_t now) {
  if (now - woken_ns < (now - process->start_time) / 32) return 0;
  woken_ns = now;
  return 1;
}
