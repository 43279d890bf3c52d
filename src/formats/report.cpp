#include "rbpf/formats/report.h"

#include <absl/strings/numbers.h>
#include <fmt/core.h>

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

std::string over(const Metadata& metadata) {
  return metadata.duration.count() > 0 ? " over " + format_duration(metadata.duration) : "";
}

std::string compared_headline(const Comparison& comparison) {
  const Scale& scale = comparison.current_scale;
  const int64_t base = comparison.both.total(comparison.base_scale.column);
  const int64_t current = comparison.both.total(scale.column);
  const std::string& type = comparison.both.metadata.sample_types.back().name;
  if (scale.per.empty()) {
    return fmt::format("{}: shares of {} in the base and of {} now", type, with_commas(base), with_commas(current));
  }
  const double before = comparison.base_scale(base);
  return fmt::format("{} per {}: {} in the base{}, {} now{}{}", type, scale.per, scale.format(before),
                     over(comparison.base_metadata), scale.format(scale(current)), over(comparison.both.metadata),
                     base == 0 ? "" : fmt::format(" ({:+.1f}%)", 100 * (scale(current) / before - 1)));
}

int64_t counter(const Metadata& metadata, const std::string& key) {
  int64_t count = 0;
  return metadata.facts.contains(key) && absl::SimpleAtoi(metadata.facts.at(key), &count) ? count : 0;
}

}  // namespace

std::string describe_total(const Metadata& metadata, int64_t total, std::optional<int64_t> samples) {
  const ValueType& type = metadata.sample_types.back();
  const auto amount = static_cast<double>(total);
  std::string text = fmt::format("{}: {}", type.name, Scale{.unit = type.unit}.format(amount));
  if (samples) text += fmt::format(" in {} samples", with_commas(*samples));
  text += over(metadata);
  if (type == ValueType{"cpu", "nanoseconds"} && metadata.duration.count() > 0) {
    text += fmt::format(" ({:.2f} cores)", amount / static_cast<double>(metadata.duration.count()));
  }
  return text;
}

std::string headline(const Report& report) {
  if (report.comparison != nullptr) return compared_headline(*report.comparison);
  const Profile& profile = report.profile;
  const int64_t total = profile.total(profile.default_column());
  const bool counts_samples = profile.default_column() > 0 && profile.metadata.sample_types.front().name == "samples";
  std::string text =
      describe_total(profile.metadata, total, counts_samples ? std::optional(profile.total(0)) : std::nullopt);
  if (!report.scale.per.empty())
    text += fmt::format(", {} per {}", report.scale.format(report.scale(total)), report.scale.per);
  return text;
}

std::vector<std::string> losses(const Metadata& metadata) {
  std::vector<std::string> found;
  if (const int64_t lost = counter(metadata, "lost_samples"); lost > 0) {
    found.push_back(fmt::format("lost samples: {}", with_commas(lost)));
  }
  if (const int64_t unresolved = counter(metadata, "unresolved_frames"); unresolved > 0) {
    found.push_back(
        fmt::format("unresolved frames: {} of {}", with_commas(unresolved), with_commas(counter(metadata, "frames"))));
  }
  if (const int64_t truncated = counter(metadata, "truncated_stacks"); truncated > 0) {
    found.push_back(fmt::format("truncated stacks: {}", with_commas(truncated)));
  }
  return found;
}

}  // namespace rbpf::formats
