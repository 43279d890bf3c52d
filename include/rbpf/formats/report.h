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

/// What a mode's figures are called.
struct Wording {
  std::string_view mode;
  std::string_view type;    ///< the sample type that is shown
  std::string_view title;   ///< of the headline
  std::string_view column;  ///< the heading of amounts
  std::string_view rate;    ///< what the amount in one second is, or for a time, the time in one unit of time
  std::string_view methods = "hottest methods";
  std::string_view label;  ///< the one that the mode adds to each sample
};

/// The label that a mode adds to each sample, if it adds one.
std::string_view own_label_of(std::string_view mode);

/// It may refer to `metadata`.
Wording wording_of(const profile::Metadata& metadata);

/// Whether a time is shown, and the first sample type counts the calls that took it.
bool counts_calls(const profile::Metadata& metadata);

/// "cpu: 12.3 s in 1,218 samples over 10.0 s (1.23 cores)". `count` is of the first sample type.
std::string describe_total(const profile::Metadata& metadata, int64_t total, std::optional<int64_t> count);

/// That for a whole report, or both sides of a comparison.
std::string headline(const Report& report);

/// What a reader must know of the figures: that idle threads are hidden, or that counts are estimates.
std::vector<std::string> notes(const profile::Metadata& metadata, std::string_view shows_idle = "--idle");

/// "lost samples: 3", "truncated stacks: 12" and so on. Empty if the recording is complete.
std::vector<std::string> losses(const profile::Metadata& metadata);

}  // namespace rbpf::formats
