#pragma once

#include <memory>
#include <optional>

#include "rbpf/base/duration.h"
#include "rbpf/base/error.h"
#include "rbpf/base/watchdog.h"
#include "rbpf/probe/probe.h"
#include "rbpf/ruby/method.h"

namespace rbpf::targets {

struct Identity;

/// One program in one process: from a fork or an exec to the next exec or the exit.
class Target {
 public:
  enum class Kind { other, booting_ruby, ruby, refused };

  Target(const walk_process_event& event, const probe::Probe& probe) : announcement(event), probe_(&probe) {}

  uint64_t id() const { return announcement.process; }
  pid_t pid() const { return static_cast<pid_t>(announcement.pid); }
  bool is_ruby() const { return kind == Kind::ruby || kind == Kind::booting_ruby; }
  /// Whether it runs its parent's program, and so began with its parent's objects.
  bool is_fork() const { return announcement.type == WALK_PROCESS_FORKED; }

  /// Reads a frame from this process. Empty if it cannot be proved right, or if the process is slow to read.
  std::optional<ruby::Method> recognize(const ruby::Sighting& sighting, ruby::NameStyle style);

  /// Calls `look(vm, memory)`, which returns an optional and must own all that it uses, as read() does. Empty if the
  /// process is gone, is no Ruby or is slow to read.
  template <typename Look>
  auto inspect(Look look) {
    using Answer = std::invoke_result_t<Look, const ruby::Vm&, const os::Memory&>;
    Answer answer;
    with_memory([&](const ruby::Vm& own_vm, const os::Memory& memory) { answer = look(own_vm, memory); });
    return answer;
  }

  /// False while an earlier read of it is stuck, or it has had more than its share of rbpf's time.
  bool may_be_read() const;
  /// Makes a call that reads it, under the watchdog and at the expense of that share.
  void read(const std::function<void()>& call);
  /// A fork's pages would block, or be slow, for the same reason as its parent's.
  void share_limits_with(const Target& other);

  void note_exit();

  walk_process_event announcement;
  uint64_t parent = 0;
  Kind kind = Kind::other;
  bool has_exited = false;
  bool was_missed = false;  ///< it had gone before rbpf, which was held up, could look at it
  bool is_root = false;     ///< the user named it
  bool is_counted = false;  ///< among the Rubies, now or before an exec
  std::shared_ptr<const ruby::Vm> vm;
  std::array<walk_mark, WALK_MAX_MARKS> marks{};  ///< those that the kernel is known to have
  std::optional<Error> refusal;
  std::shared_ptr<Identity> identity;  ///< of a Ruby that was discovered; shared with its forks

  /// Samples from before it was known to be a Ruby.
  struct {
    int64_t count = 0;
    int64_t weight = 0;
  } before_ruby;

 private:
  void with_memory(const std::function<void(const ruby::Vm&, const os::Memory&)>& call);

  const probe::Probe* probe_;
  std::shared_ptr<const os::ProcessMemory> memory_;
  watchdog::Flag busy_ = std::make_shared<std::atomic<bool>>(false);
  /// When the time spent reading it will have been made up for.
  std::shared_ptr<Clock::time_point> rested_at_ = std::make_shared<Clock::time_point>();
};

}  // namespace rbpf::targets
