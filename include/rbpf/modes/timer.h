#pragma once

#include "rbpf/probe/probe.h"

namespace rbpf::modes {

/// The timers on every CPU, at a rate that the target can afford.
class Timer {
 public:
  Timer(probe::Probe& probe, double rate);

  /// The rate at which rbpf will sample when asked for this one.
  static double affordable_rate(double rate);

  void start();
  void stop();
  /// Lowers a rate that costs the target too much.
  void review(const walk_counters& counters);

  double rate() const { return rate_; }
  Duration period() const;

 private:
  probe::Probe& probe_;
  double rate_;
  bool is_running_ = false;
  walk_counters reviewed_{};
};

}  // namespace rbpf::modes
