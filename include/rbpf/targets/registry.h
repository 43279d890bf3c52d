#pragma once

#include <absl/container/node_hash_map.h>

#include <map>
#include <set>

#include "rbpf/probe/probe.h"
#include "rbpf/ruby/finder.h"
#include "rbpf/targets/identity.h"
#include "rbpf/targets/target.h"

namespace rbpf::targets {

/// Mirrors the processes that the kernel follows, finds the Ruby in each, and tells the kernel about it.
class Registry {
 public:
  Registry(probe::Probe& probe, std::optional<ruby::Layout> custom_layout);

  /// Follows a process that the user named.
  void add_root(pid_t pid);
  /// Follows every Ruby in the scope, now and from now on. The probe must have been made for that.
  void discover(const Scope& scope);
  void on_event(const walk_process_event& event);
  /// Takes the kernel's word for what exists, after events were lost.
  void resynchronize();

  Target* find(uint64_t id);
  /// Null once it has exited, too.
  Target* find_live(uint64_t id);
  const absl::node_hash_map<uint64_t, Target>& all() const { return targets_; }

  /// Looks for a Ruby in it now.
  void examine(Target& target);
  /// Does the same for those whose turn has come, and returns when the next one's will.
  Clock::time_point examine_due();

  /// Marks a method in a Ruby, and in the one that forked it for the sake of its forks to come.
  void mark(Target& target, size_t index, const walk_mark& mark);

  /// Says why it cannot be profiled.
  void refuse(Target& target, const Error& error);

  /// The live or exited processes at and below a pid.
  std::vector<const Target*> tree_of(pid_t pid) const;
  /// When there will be nothing left to wait for: far off while a root or a Ruby lives.
  Clock::time_point end_time() const;

  /// What says whose process it is. Empty unless it was discovered. Lasts until the registry next changes.
  std::vector<std::pair<std::string_view, std::string_view>> identity_of(const Target& target) const;

  uint64_t live_ruby_count() const;
  uint64_t ruby_count() const { return ruby_count_; }
  const std::set<std::string>& ruby_versions() const { return ruby_versions_; }

  /// The ids of the processes that have turned out to be Rubies, for the caller to take off one by one.
  std::vector<uint64_t>& newcomers() { return newcomers_; }

  /// Told of each process that runs a Ruby that cannot be profiled, or that cannot be read.
  std::function<void(const Target&)> on_refusal;

 private:
  /// When to look at a process again. The delay grows with the time that it has been waited for.
  struct Appointment {
    Clock::time_point time;
    Clock::time_point first_made = Clock::now();
    std::optional<Clock::time_point> failing_since;
  };

  void add(const walk_process_event& event);
  void schedule(const Target& target, Duration delay);
  std::optional<Error> look(Target& target);
  void note_ruby(Target& target, std::shared_ptr<const ruby::Vm> vm);
  void identify(Target& target);
  bool admits(Target& target);
  void review_scope();

  probe::Probe& probe_;
  std::shared_ptr<const Scope> scope_;  ///< null unless discovering
  std::vector<uint64_t> cgroup_ids_;
  Clock::time_point next_review_ = Clock::time_point::max();
  std::shared_ptr<ruby::Finder> finder_;
  absl::node_hash_map<uint64_t, Target> targets_;
  std::map<uint64_t, Appointment> appointments_;
  std::set<pid_t> roots_;
  std::vector<uint64_t> newcomers_;
  Clock::time_point last_exit_;
  uint64_t ruby_count_ = 0;
  std::set<std::string> ruby_versions_;
};

}  // namespace rbpf::targets
