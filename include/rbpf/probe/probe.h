// The kernel's side, seen from user space. Everything in the kernel goes when this does, or when rbpf is killed.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "rbpf/base/duration.h"
#include "rbpf/probe/unwind_tables.h"
#include "rbpf/walk/layout.h"
#include "rbpf/walk/records.h"

struct bpf_link;
struct rbpf_bpf;

namespace rbpf::probe {

/// What takes samples: the timers, both they and the scheduler, or only some event.
enum class Trigger { timer, scheduler, allocation, raise, syscall };

struct Options {
  Trigger trigger = Trigger::timer;
  bool follow_children = true;
  uint32_t max_depth = 2048;
  uint32_t samples_per_second = 99;  ///< on each CPU, to size the ring
  /// Set to find Rubies unasked: the number of cgroups to look in, or 0 for all.
  std::optional<uint32_t> discovery_cgroups;
  std::vector<walk_tag> tags;  ///< at most WALK_MAX_TAGS
  bool unwinds_native = false;
};

using RawSample = walk_raw_sample;

struct RawNativeStack {
  const native_sample& header;
  std::span<const uint64_t> addresses;
};

/// A record is delivered again if its handler did not return.
class Listener {
 public:
  virtual void on_sample(const RawSample& sample) = 0;
  virtual void on_absence(const walk_absence& absence) = 0;
  virtual void on_native_stack(const RawNativeStack& stack) = 0;
  virtual void on_process(const walk_process_event& event) = 0;

 protected:
  ~Listener() = default;
};

class Ring;

class Probe {
 public:
  /// Checks the requirements and loads the programs.
  explicit Probe(const Options& options);
  ~Probe();

  /// Follows a process and, if children are followed, its descendants. Each is announced by an event.
  void follow(pid_t pid);
  /// Follows all that runs below these cgroups, and from then on what may be a Ruby.
  void discover(std::span<const uint64_t> cgroups);
  /// Stops following a process. An event says so, after its last sample.
  void dismiss(const walk_process_event& process);
  /// Whether its pid still stands for it, and for the same program.
  bool follows(const walk_process_event& process) const;
  /// The processes that are followed now, as the events that would announce them.
  std::vector<walk_process_event> followed() const;

  /// Lets the kernel walk a process's stacks, and those of its later forks.
  void attach(const walk_process_event& process, walk_layout layout, walk_vm vm);

  /// Samples every CPU at this period, in place of any earlier one.
  void start_timers(Duration period);
  void stop_timers() { timers_.clear(); }

  /// With Trigger::scheduler, samples threads that are off their CPUs at this period. Zero freezes what is known.
  void set_tick(Duration period);
  /// A thread's latest. Empty if it has gone, or has not been scheduled since the ticks began.
  std::optional<walk_absence> absence_of(uint64_t process, uint32_t tid) const;
  /// What absences held before this time is booked, and cannot be lost.
  void note_settled(uint64_t time_ns);
  /// Tells the kernel of a Ruby thread that is asleep, unless it knows better by now.
  void presume(const walk_absence& absence);

  /// Readable when there is something that should not wait.
  int fd() const;
  /// Delivers a bounded batch of records. Returns whether more are waiting.
  bool drain(Listener& listener);
  /// All that was sent before this has been delivered.
  Clock::time_point drained_until() const;

  walk_counters counters() const;
  /// Null unless it unwinds native stacks.
  std::shared_ptr<UnwindTables> unwind_tables() const { return unwind_tables_; }

 private:
  friend class Events;
  friend class Watchpoints;
  using Link = std::unique_ptr<bpf_link, int (*)(bpf_link*)>;

  uint32_t index_of(const walk_layout& layout);

  std::unique_ptr<rbpf_bpf, void (*)(rbpf_bpf*)> skeleton_;
  std::unique_ptr<Ring> ring_;
  std::shared_ptr<UnwindTables> unwind_tables_;
  std::vector<Link> timers_;
  std::vector<walk_layout> layouts_;
};

}  // namespace rbpf::probe
