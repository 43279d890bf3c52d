#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/analysis/comparison.h"
#include "rbpf/analysis/pattern.h"

namespace rbpf::formats {

/// A profile and how to show it, for the formats that people read. It refers to what it was made from.
struct Report {
  explicit Report(const profile::Profile& shown) : profile(shown), scale(analysis::Scale::plain(shown)) {}
  explicit Report(const analysis::Comparison& compared)
      : profile(compared.both), scale(compared.current_scale), comparison(&compared) {}

  const profile::Profile& profile;
  analysis::Scale scale;
  const analysis::Comparison* comparison = nullptr;

  /// One full table in place of the summary: a key for Grouping::named.
  std::optional<std::string> by;
  /// The methods whose source is read and shown. No other file is ever read, since a profile chooses the paths.
  std::optional<analysis::Pattern> annotate;
  /// Where the application's files are now, if not where they were recorded.
  std::optional<std::string> source_root;
};

/// "cpu: 12.3 s in 1,218 samples over 10.0 s (1.23 cores)".
std::string describe_total(const profile::Metadata& metadata, int64_t total, std::optional<int64_t> samples);

/// That for a whole report, or both sides of a comparison.
std::string headline(const Report& report);

/// "lost samples: 3", "truncated stacks: 12" and so on. Empty if the recording is complete.
std::vector<std::string> losses(const profile::Metadata& metadata);

}  // namespace rbpf::formats
