#include "rbpf/formats/report.h"

#include <absl/strings/numbers.h>
#include <fmt/core.h>

#include "rbpf/analysis/idle.h"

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
  const std::string_view type = wording_of(comparison.both.metadata).title;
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

constexpr Wording wordings[] = {
    {"wall", "wall", "wall", "wall", "threads", "methods that run or wait", "state"},
    {"gvl", "delay", "GVL delay", "delay", "threads waiting", "methods that held the GVL"},
    {"alloc", "alloc_objects", "allocated objects", "objects", "per second", "methods that allocate"},
    {"exceptions", "exceptions", "exceptions", "raises", "per second", "raised at", "exception"},
    {"syscalls", "syscall_time", "system calls", "time", "", "methods that make them", "syscall"},
    {"syscalls", "syscalls", "system calls", "calls", "per second", "methods that make them", "syscall"},
};

}  // namespace

std::string_view own_label_of(std::string_view mode) {
  const Wording* found = std::ranges::find(wordings, mode, &Wording::mode);
  return found == std::end(wordings) ? "" : found->label;
}

Wording wording_of(const Metadata& metadata) {
  const std::string& type = metadata.sample_types.back().name;
  const auto mode = metadata.facts.find("mode");
  for (const Wording& wording : wordings) {
    if (mode != metadata.facts.end() && wording.mode == mode->second && wording.type == type) return wording;
  }
  return {"", type, type, type, type == "cpu" ? "cores" : ""};
}

bool counts_calls(const Metadata& metadata) {
  return metadata.sample_types.size() > 1 && metadata.sample_types.front().name == "syscalls";
}

std::string describe_total(const Metadata& metadata, int64_t total, std::optional<int64_t> count) {
  const Wording wording = wording_of(metadata);
  const std::string& unit = metadata.sample_types.back().unit;
  const auto amount = static_cast<double>(total);
  std::string text = fmt::format("{}: {}", wording.title, Scale{.unit = unit}.format(amount));
  if (count) text += fmt::format(" in {} {}", with_commas(*count), counts_calls(metadata) ? "calls" : "samples");
  text += over(metadata);
  if (wording.rate.empty() || metadata.duration.count() <= 0) return text;
  const double rate = amount / static_cast<double>(metadata.duration.count());
  const std::string figure =
      unit == "nanoseconds" ? fmt::format("{:.2f}", rate) : Scale{.factor = 1e9}.format(rate * 1e9);
  return fmt::format("{} ({} {})", text, figure, wording.rate);
}

std::string headline(const Report& report) {
  if (report.comparison != nullptr) return compared_headline(*report.comparison);
  const Profile& profile = report.profile;
  const int64_t total = profile.total(profile.default_column());
  const bool has_count = counts_calls(profile.metadata) ||
                         (profile.default_column() > 0 && profile.metadata.sample_types.front().name == "samples");
  std::string text =
      describe_total(profile.metadata, total, has_count ? std::optional(profile.total(0)) : std::nullopt);
  if (!report.scale.per.empty())
    text += fmt::format(", {} per {}", report.scale.format(report.scale(total)), report.scale.per);
  return text;
}

std::vector<std::string> notes(const Metadata& metadata, std::string_view shows_idle) {
  std::vector<std::string> found;
  if (const auto hidden = static_cast<double>(counter(metadata, idle_fact)); hidden > 0) {
    found.push_back(fmt::format("Idle threads are hidden ({}); {} shows them",
                                Scale{.unit = metadata.sample_types.back().unit}.format(hidden), shows_idle));
  }
  if (counter(metadata, "unwalked_events") > 0) {
    found.emplace_back("The figures are estimates: events came too fast to walk every stack");
  }
  return found;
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
  if (const int64_t failed = counter(metadata, "failed_native_unwinds"); failed > 0) {
    found.push_back(fmt::format("native stacks not unwound: {} of {}", with_commas(failed),
                                with_commas(counter(metadata, "native_unwinds"))));
  }
  return found;
}

}  // namespace rbpf::formats
