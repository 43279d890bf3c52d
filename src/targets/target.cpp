#include "rbpf/targets/target.h"

#include <absl/time/time.h>
#include <sys/resource.h>

namespace rbpf::targets {
namespace {

// Reading one target may take a third of rbpf's time, after a burst that covers a real application's deepest stack.
constexpr int rest_factor = 3;
constexpr Duration longest_rest = std::chrono::milliseconds(750);
constexpr Duration rest_after_stall = std::chrono::seconds(10);

/// The time that this thread spends running or asleep. Its wait for a CPU on a busy machine is not a target's fault.
class Stopwatch {
 public:
  Duration elapsed() const {
    const Duration by_clock = Clock::now() - start_;
    if (by_clock < std::chrono::milliseconds(1)) return by_clock;
    const rusage now = usage();
    const bool was_only_preempted = now.ru_nvcsw == before_.ru_nvcsw && now.ru_nivcsw != before_.ru_nivcsw;
    return was_only_preempted ? std::min(by_clock, cpu_time(now) - cpu_time(before_)) : by_clock;
  }

 private:
  static rusage usage() {
    rusage used{};
    getrusage(RUSAGE_THREAD, &used);
    return used;
  }
  static Duration cpu_time(const rusage& used) {
    return absl::ToChronoNanoseconds(absl::DurationFromTimeval(used.ru_utime) +
                                     absl::DurationFromTimeval(used.ru_stime));
  }

  rusage before_ = usage();
  Clock::time_point start_ = Clock::now();
};

}  // namespace

bool Target::may_be_read() const { return !*busy_ && *rested_at_ < Clock::now() + longest_rest; }

void Target::read(const std::function<void()>& call) {
  const Stopwatch stopwatch;
  const Clock::time_point rested = std::max(*rested_at_, Clock::now());
  // This stands if the call gets stuck and this thread is abandoned.
  *rested_at_ = rested + rest_after_stall;
  const auto settle = [&] {
    *rested_at_ = rested + std::min<Duration>(stopwatch.elapsed() * rest_factor, longest_rest);
  };
  try {
    watchdog::guard(busy_, call);
  } catch (const Error&) {
    settle();
    throw;
  }
  settle();
}

void Target::share_limits_with(const Target& other) {
  busy_ = other.busy_;
  rested_at_ = other.rested_at_;
}

void Target::with_memory(const std::function<void(const ruby::Vm&, const os::Memory&)>& call) {
  if (!vm || has_exited || !may_be_read()) return;
  try {
    if (!memory_) {
      std::shared_ptr<const os::ProcessMemory> opened;
      read([&opened, own_pid = pid()] { opened = std::make_shared<os::ProcessMemory>(own_pid); });
      // By now the pid may be another program's, whose objects could lie at the same addresses.
      if (!probe_->follows(announcement)) return;
      memory_ = std::move(opened);
    }
    read([&call, memory = memory_, own_vm = vm] { call(*own_vm, *memory); });
  } catch (const Error&) {
    return;
  }
}

std::optional<ruby::Method> Target::recognize(const ruby::Sighting& sighting, ruby::NameStyle style) {
  return inspect([sighting, style](const ruby::Vm& own_vm, const os::Memory& memory) {
    return ruby::recognize(own_vm, memory, sighting, style);
  });
}

void Target::note_exit() {
  has_exited = true;
  memory_.reset();
}

}  // namespace rbpf::targets
