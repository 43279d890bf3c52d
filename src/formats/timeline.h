// What the formats of other viewers share: samples by thread, and their weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

struct Thread {
  std::string pid;
  std::string tid;
  std::string name;
  std::vector<uint32_t> samples;  ///< in order of time

  std::string title() const;
};

/// The busiest first, where being blocked does not count.
/// There is always one, since viewers refuse a file with none.
std::vector<Thread> split_by_thread(const profile::Profile& profile);

/// The column for viewers that expect counts: `samples` if every sample stands for the same time, else the default.
size_t weight_column(const profile::Profile& profile);

/// The column that has a sample's length, if one sample can stand for many ticks of the timer, as in wall mode.
std::optional<size_t> stretch_column(const profile::Metadata& metadata);

/// A sample as the ticks that it stands for, evenly spaced. The last is at its timestamp.
class Stretch {
 public:
  Stretch(int64_t end, int64_t length, int64_t period);

  int64_t ticks() const { return ticks_; }
  int64_t start() const { return end_ - length_; }
  int64_t time_of(int64_t tick) const { return start() + share(length_, 0, tick + 1); }
  int64_t ticks_before(int64_t time) const;
  /// The part of `value` that falls to the ticks from `from` up to `to`. Adjacent parts add up to it exactly.
  int64_t share(int64_t value, int64_t from, int64_t to) const;

 private:
  int64_t end_;
  int64_t length_;
  int64_t ticks_;
};

}  // namespace rbpf::formats
