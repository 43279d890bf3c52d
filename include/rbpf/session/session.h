// The one pipeline, from the kernel to finished profiles, behind every command that samples.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "rbpf/modes/mode.h"
#include "rbpf/profile/profile.h"
#include "rbpf/ruby/labels.h"
#include "rbpf/ruby/layout.h"
#include "rbpf/targets/scope.h"

namespace rbpf::session {

struct Options {
  modes::Options sampling;
  double rate = 99;
  ruby::NameStyle names = ruby::NameStyle::backtrace;
  bool follow_children = true;
  uint32_t max_depth = 2048;
  bool timeline = false;
  bool native = false;
  std::optional<ruby::Layout> layout;
  std::optional<targets::Scope> scope;  ///< for start_discovering()
};

/// The profiler's own counters, by name.
using Stats = std::map<std::string, int64_t>;

class Session {
 public:
  /// Loads the BPF programs. Throws if this machine or user cannot.
  explicit Session(const Options& options);
  ~Session();

  /// Samples these processes from now on. Throws unless each is, or has below it, a Ruby that can be profiled.
  void start_on(std::span<const pid_t> pids);
  /// Samples a process that has yet to run its command.
  void start_before_exec(pid_t pid);
  /// Samples every Ruby in the options' scope, those that start later too.
  void start_discovering();

  enum class Outcome { deadline, readable, all_exited };
  /// Gathers samples until the deadline, until one of `fds` is readable, or until there is nothing left to sample.
  Outcome run_until(Clock::time_point deadline, std::span<const int> fds = {});

  /// The profile since the start or the last call. The next one begins where it ends.
  profile::Profile rotate();
  /// Takes no more samples. Those already taken go to the next rotate().
  void stop();

  /// Totals since the start.
  Stats stats() const;

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace rbpf::session
