// What leaves the host is coarser than what is stored, since a server makes a series of each set of labels.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "rbpf/agent/settings.h"
#include "rbpf/profile/profile.h"

namespace rbpf::agent {

/// Lets each label have only so many values. One that has not been seen for an hour gives up its place.
class LabelLimiter {
 public:
  explicit LabelLimiter(size_t max_values) : max_values_(max_values) {}

  /// The value, cut to a length that servers accept, or "(other)".
  std::string admit(const std::string& key, std::string_view value, Clock::time_point now = Clock::now());
  /// How often a value was replaced since the last call.
  uint64_t take_overflows() { return std::exchange(overflows_, 0); }

 private:
  struct Values {
    absl::flat_hash_map<std::string, Clock::time_point> last_seen;
    Clock::time_point swept_at;
  };

  size_t max_values_;
  std::map<std::string, Values> keys_;
  uint64_t overflows_ = 0;
};

/// A window without pid, tid, thread and timestamps.
class Aggregation {
 public:
  /// Samples of no process, such as lost ones, get `host_labels` and a service of their own.
  Aggregation(const profile::Profile& window, const Labels& host_labels, LabelLimiter& limiter);

  /// The samples' indexes, by the labels that say which deployment of which service they came from.
  std::map<Labels, std::vector<uint32_t>> by_origin() const;

  /// These samples, added up anew and without the labels in `omitted`. A deeper stack keeps its two ends.
  profile::Profile extract(std::span<const uint32_t> samples, const Labels& omitted, size_t max_depth) const;

 private:
  const profile::Profile& window_;
  Labels host_labels_;
  profile::Column<profile::LabelSetId, Labels> labels_;
  profile::Column<profile::StackId, uint32_t> depths_;
};

}  // namespace rbpf::agent
