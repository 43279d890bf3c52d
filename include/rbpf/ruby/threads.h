// A VM's threads, from its own lists: a parked M:N thread is nowhere else.
#pragma once

#include <sys/types.h>

#include <vector>

#include "rbpf/ruby/vm.h"

namespace rbpf::ruby {

struct Thread {
  uint64_t address = 0;  ///< of its rb_thread_t
  uint64_t ec = 0;
  uint64_t ractor = 0;  ///< the VM on Ruby 2; walk_vm's gvl_holder and gvl_queue count from here
  uint8_t status = 0;   ///< RUBY_THREAD_RUNNABLE and so on
  pid_t tid = 0;        ///< in the target's PID namespace, and unchecked (see os::tasks_by_own_id); 0 if it has none
  bool is_main = false;
  bool is_mn = false;      ///< it moves between native threads
  bool is_parked = false;  ///< it is on none now
  bool holds_gvl = false;
  bool awaits_gvl = false;
  uint32_t gvl_waiters = 0;  ///< how many are in the queue for its GVL
};

struct ThreadList {
  static constexpr size_t max_size = 1 << 16;

  std::vector<Thread> threads;  ///< by Ractor, oldest first
  bool is_complete = false;     ///< false if a list was too long, unreadable or never held still
};

/// Takes three reads for each thread.
ThreadList list_threads(const Vm& vm, const os::Memory& memory);

/// Empty if there is no thread at this address.
std::optional<Thread> read_thread(const Vm& vm, const os::Memory& memory, uint64_t address);
bool is_parked(const Vm& vm, const os::Memory& memory, uint64_t thread);

/// For a thread that does not hold the GVL.
bool awaits_gvl(const Layout& layout, uint8_t status_bits, bool is_queued);
bool is_mn(const Layout& layout, uint8_t status_bits);

/// The main one first.
std::vector<uint64_t> list_ractors(const Vm& vm, const os::Memory& memory, size_t limit);

uint64_t main_thread(const Vm& vm, const os::Memory& memory);

/// Sets the offsets of the thread lists and the GVL, which are private and drift. Leaves 0 what it cannot find.
void locate_threads(Vm& vm, const os::Memory& memory);

}  // namespace rbpf::ruby
