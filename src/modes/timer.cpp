#include "rbpf/modes/timer.h"

#include <absl/strings/numbers.h>
#include <fmt/core.h>

#include <cmath>

#include "rbpf/base/log.h"
#include "rbpf/os/process.h"

namespace rbpf::modes {

Timer::Timer(probe::Probe& probe, double rate) : probe_(probe), rate_(affordable_rate(rate)) {
  if (rate_ < rate) log::warn(fmt::format("{} Hz would eat the target's CPU; sampling at {} Hz", rate, rate_));
}

double Timer::affordable_rate(double rate) {
  // The interrupt alone takes a seventh of a virtual CPU at this rate.
  constexpr double highest_rate = 10'000;
  // The kernel drops samples unannounced as a rate nears its own limit.
  double kernel_limit = 0;
  if (absl::SimpleAtod(os::read_text("/proc/sys/kernel/perf_event_max_sample_rate"), &kernel_limit)) {
    rate = std::min(rate, std::max(kernel_limit / 2, 1.0));
  }
  return std::min(rate, highest_rate);
}

// A whole rate stays in step with periodic work, and then misses it or sees nothing else. This fraction, from the
// golden ratio, is far from all simple ones.
Duration Timer::period() const { return Duration(static_cast<int64_t>(1.00618e9 / rate_)); }

void Timer::start() {
  probe_.start_timers(period());
  is_running_ = true;
}

void Timer::stop() {
  probe_.stop_timers();
  is_running_ = false;
}

void Timer::review(const walk_counters& counters) {
  if (counters.timed_samples - reviewed_.timed_samples < 16) return;
  const double share = static_cast<double>(counters.timed_ns - reviewed_.timed_ns) /
                       static_cast<double>(counters.timed_weight - reviewed_.timed_weight);
  reviewed_ = counters;
  if (share < 0.25 || !is_running_) return;
  // Each sample carries its own period, so the weights stay right.
  rate_ = std::max(1.0, std::floor(rate_ * 0.1 / share));
  log::warn(
      fmt::format("walking these stacks took {:.0f}% of the target's CPU; sampling at {} Hz", share * 100, rate_));
  start();
}

}  // namespace rbpf::modes
