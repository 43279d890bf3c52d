// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few kernel types that the programs read, cut down to the members they use. CO-RE finds the real offsets.
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pid_namespace;

struct upid {
  int nr;
  struct pid_namespace* ns;
};

struct pid {
  unsigned int level;
  struct upid numbers[1];
};

struct qstr {
  const unsigned char* name;
};

struct dentry {
  struct qstr d_name;
};

struct path {
  struct dentry* dentry;
};

struct file {
  struct path f_path;
};

struct kernfs_node {
  __u64 id;
};

struct cgroup_subsys_state {
  struct cgroup_subsys_state* parent;
};

struct cgroup {
  struct cgroup_subsys_state self;
  struct kernfs_node* kn;
};

struct css_set {
  struct cgroup* dfl_cgrp;
};

struct mm_struct {
  struct file* exe_file;
  unsigned long exec_vm;
};

typedef struct {
  int counter;
} atomic_t;

struct signal_struct {
  atomic_t live;
};

struct thread_struct {
#ifdef __TARGET_ARCH_arm64
  struct {
    unsigned long tp_value;
  } uw;
#else
  unsigned long fsbase;
#endif
};

struct pt_regs {
  unsigned long sp;
};

struct task_struct___before_5_14 {
  long state;
};

struct task_struct {
  unsigned int __state;
  unsigned int flags;
  void* stack;
  int pid;
  int tgid;
  __u64 start_time;
  struct mm_struct* mm;
  struct css_set* cgroups;
  struct task_struct* group_leader;
  struct task_struct* real_parent;
  struct pid* thread_pid;
  struct signal_struct* signal;
  struct thread_struct thread;
};

#pragma clang attribute pop

// Program contexts, whose layout is an ABI.

struct bpf_iter__task {
  void* meta;
  struct task_struct* task;
};

struct bpf_perf_event_data {
#ifdef __TARGET_ARCH_arm64
  __u64 regs[34];
#else
  __u64 regs[21];
#endif
  __u64 sample_period;
  __u64 addr;
};
