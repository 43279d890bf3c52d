// Profiles written as text, for the tests of every module that reads them.
#pragma once

#include <absl/strings/str_split.h>

#include <map>
#include <string>

#include "rbpf/profile/profile.h"

namespace rbpf::test {

/// Every sample stands for a millisecond.
inline constexpr int64_t period = 1'000'000;

inline profile::Profile cpu_profile(std::map<std::string, std::string> facts = {{"app_root", "/app"}}) {
  return profile::Profile({{{"samples", "count"}, {"cpu", "nanoseconds"}},
                           {"cpu", "nanoseconds"},
                           period,
                           1'700'000'000'000'000'000,
                           std::chrono::seconds(1),
                           std::move(facts)});
}

/// As a recording in that mode has it.
inline profile::Profile mode_profile(const std::string& mode) {
  const std::map<std::string, std::vector<profile::ValueType>> types = {
      {"cpu", {{"samples", "count"}, {"cpu", "nanoseconds"}}},
      {"wall", {{"samples", "count"}, {"wall", "nanoseconds"}}},
      {"gvl", {{"samples", "count"}, {"delay", "nanoseconds"}}},
      {"alloc", {{"samples", "count"}, {"alloc_objects", "count"}}},
      {"exceptions", {{"exceptions", "count"}}},
      {"syscalls", {{"syscalls", "count"}, {"syscall_time", "nanoseconds"}}}};
  profile::Profile profile = cpu_profile({{"app_root", "/app"}, {"mode", mode}});
  profile.metadata.sample_types = types.at(mode);
  profile.metadata.period_type = types.at(mode).back();
  return profile;
}

/// "NAME@FILE@LINE" is a Ruby frame, "(NAME)" a synthetic one, and a bare name a C method.
inline profile::FrameId frame(profile::Profile& profile, const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '@');
  if (parts.size() == 3) {
    return profile.frames.intern(
        {profile.intern_function(parts[0], parts[1], 1, profile::ruby_mapping), std::stoi(parts[2])});
  }
  if (text.starts_with('(')) return profile.intern_synthetic(text);
  return profile.frames.intern({profile.intern_function(text, "<cfunc>", 0, profile::cfunc_mapping), 0});
}

/// `stack` is frames, root first, with " > " between them.
inline void add(profile::Profile& profile, const std::string& stack, int64_t count,
                const std::map<std::string, std::string>& labels = {}, int64_t timestamp_ns = 0) {
  profile::Sample sample{.timestamp_ns = timestamp_ns};
  for (const auto text : absl::StrSplit(stack, " > ", absl::SkipEmpty())) {
    sample.stack = profile.push(sample.stack, frame(profile, std::string(text)));
  }
  profile::LabelSet set;
  for (const auto& [key, value] : labels) {
    const bool is_number = key == "pid" || key == "tid";
    set.push_back({profile.intern(key), profile.intern(is_number ? "" : value), is_number ? std::stoll(value) : 0});
  }
  sample.labels = profile.label_sets.intern(set);
  const int64_t values[] = {count, count * period};
  profile.add(sample, values);
}

using Counts = std::map<std::string, int64_t>;

/// The first value of each stack of names.
inline Counts counts_by_names(const profile::Profile& profile) {
  Counts counts;
  for (size_t i = 0; i < profile.samples.size(); ++i) {
    std::string names;
    for (const profile::FrameId id : profile.frames_of(profile.samples[i].stack)) {
      names.append(names.empty() ? "" : " > ").append(profile.text(profile.function_of(id).name));
    }
    counts[names] += profile.values(i).front();
  }
  return counts;
}

}  // namespace rbpf::test
