#pragma once

#include <memory>
#include <optional>

#include "rbpf/base/duration.h"
#include "rbpf/base/error.h"
#include "rbpf/base/watchdog.h"
#include "rbpf/ruby/method.h"

namespace rbpf::targets {

struct Identity;

/// One program in one process: from a fork or an exec to the next exec or the exit.
class Target {
 public:
  enum class Kind { other, booting_ruby, ruby, refused };

  explicit Target(const walk_process_event& event) : announcement(event) {}

  uint64_t id() const { return announcement.process; }
  pid_t pid() const { return static_cast<pid_t>(announcement.pid); }
  bool is_ruby() const { return kind == Kind::ruby || kind == Kind::booting_ruby; }
  /// Whether it runs its parent's program, and so began with its parent's objects.
  bool is_fork() const { return announcement.type == WALK_PROCESS_FORKED; }

  /// Reads a frame from this process. Empty if it cannot be proved right, or if the process is slow to read.
  std::optional<ruby::Method> recognize(const ruby::Sighting& sighting, ruby::NameStyle style);

  void note_exit();

  walk_process_event announcement;
  uint64_t parent = 0;
  Kind kind = Kind::other;
  bool has_exited = false;
  bool is_root = false;     ///< the user named it
  bool is_counted = false;  ///< among the Rubies, now or before an exec
  std::shared_ptr<const ruby::Vm> vm;
  std::optional<Error> refusal;
  std::shared_ptr<Identity> identity;  ///< of a Ruby that was discovered; shared with its forks

  /// Samples from before it was known to be a Ruby.
  struct {
    int64_t count = 0;
    int64_t weight = 0;
  } before_ruby;

  /// Shared with forks, whose pages would block for the same reason.
  watchdog::Flag busy = std::make_shared<std::atomic<bool>>(false);

 private:
  std::shared_ptr<const os::ProcessMemory> memory_;
  Clock::time_point rested_at_;  ///< when the time spent reading it will have been made up for
};

}  // namespace rbpf::targets
