#pragma once

#include <optional>
#include <vector>

#include "rbpf/analysis/grouping.h"
#include "rbpf/analysis/scale.h"

namespace rbpf::analysis {

struct RequestCounts {
  double base;
  double current;
};

/// Two profiles in one set of tables, with scales that make their figures comparable.
struct Comparison {
  /// The current profile, with the base's default sample type put in front as one more.
  profile::Profile both;
  Scale current_scale;
  Scale base_scale;
  profile::Metadata base_metadata;
};

/// Figures are per request if `requests` is given, else per second recorded, else shares of each profile's total.
/// Throws if the two measure different things.
Comparison compare(const profile::Profile& base, const profile::Profile& current,
                   const std::optional<RequestCounts>& requests);

struct Change {
  Group group;
  double base = 0;
  double current = 0;
};

/// The scaled self amounts of each group of `comparison.both`, the largest change first.
std::vector<Change> changes(const Comparison& comparison, const Grouping& grouping);

}  // namespace rbpf::analysis
