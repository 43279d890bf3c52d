// The triggers of the modes that count events. Each needs a Probe that was made for it, and must not outlive that.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rbpf/base/fd.h"
#include "rbpf/probe/probe.h"

namespace rbpf::probe {

/// As the system's headers have it, or else "syscall_NUMBER".
std::string syscall_name(uint32_t number);
std::optional<uint32_t> syscall_number(std::string_view name);

/// A uprobe in every process that maps the file, for as long as the descriptor is open. Reads the file, so it may
/// block.
Fd open_uprobe(const Fd& file, uint64_t offset);

class Events {
 public:
  explicit Events(Probe& probe) : skeleton_(*probe.skeleton_) {}

  /// Whether events become samples.
  void set_counting(bool counts);
  void count_only(std::span<const uint32_t> syscalls);
  void count_raises_at(const Fd& uprobe);

 private:
  rbpf_bpf& skeleton_;
};

/// Up to two debug registers of every CPU. A thread's own would have to be inherited by its threads and forks, and
/// could then be neither moved on Linux 5.10 nor kept from the programs that it runs.
class Watchpoints {
 public:
  /// Where an allocator keeps the page that it is filling.
  struct Place {
    uint64_t address = 0;
    uint32_t slot_size = 0;
    uint32_t page_freelist = 0;
  };

  /// What a watchpoint saw in one turn.
  struct Usage {
    uint64_t hits = 0;
    uint64_t objects = 0;
    Duration stolen{};  ///< from each of the processes that hit it, on average
  };

  /// Throws unless at least one is free and works.
  explicit Watchpoints(Probe& probe);

  size_t size() const { return events_.size(); }
  /// Ends a watchpoint's turn and begins the next, in which it rests if the place has no address.
  Usage move(size_t index, const Place& place, uint64_t turn);

 private:
  void calibrate();

  rbpf_bpf& skeleton_;
  std::vector<std::vector<Fd>> events_;  ///< for each watchpoint, one on each CPU
};

}  // namespace rbpf::probe
