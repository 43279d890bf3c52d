#include "rbpf/agent/aggregation.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <set>

#include "rbpf/formats/report.h"
#include "rbpf/profile/merge.h"

namespace rbpf::agent {
namespace {

using namespace profile;
using namespace std::chrono_literals;

constexpr size_t max_value_bytes = 1024;

bool is_origin(const std::string& key) {
  static const std::set<std::string> keys = {"service_name", "ruby_version", "container_id", "container",
                                             "pod",          "pod_uid",      "namespace"};
  return keys.contains(key);
}

/// A --tag may have any name, and a server refuses the whole profile for one that it does not like.
std::string portable_key(std::string_view name) {
  std::string key(name);
  std::ranges::replace_if(key, std::not_fn(absl::ascii_isalnum), '_');
  return absl::ascii_isalpha(key[0]) ? key : "tag_" + key;
}

StackId import_both_ends(const std::vector<FrameId>& frames, size_t depth, Importer& importer, Profile& into) {
  const size_t roots = depth / 2;
  StackId stack = StackId::empty;
  for (const FrameId frame : std::span(frames).first(roots)) stack = into.push(stack, importer.frame(frame));
  stack = into.push(stack, into.intern_synthetic("(truncated)"));
  for (const FrameId frame : std::span(frames).last(depth - roots - 1)) stack = into.push(stack, importer.frame(frame));
  return stack;
}

}  // namespace

std::string LabelLimiter::admit(const std::string& key, std::string_view value, Clock::time_point now) {
  size_t size = std::min(value.size(), max_value_bytes);
  // Not inside a character.
  while (size < value.size() && size > 0 && (value[size] & 0xC0) == 0x80) --size;
  std::string text(value.substr(0, size));

  auto& [last_seen, swept_at] = keys_[key];
  if (last_seen.size() >= max_values_ && now - swept_at > 1min) {
    absl::erase_if(last_seen, [&](const auto& entry) { return now - entry.second > 1h; });
    swept_at = now;
  }
  if (last_seen.size() >= max_values_ && !last_seen.contains(text)) {
    ++overflows_;
    return "(other)";
  }
  last_seen[text] = now;
  return text;
}

Aggregation::Aggregation(const Profile& window, const Labels& host_labels, LabelLimiter& limiter)
    : window_(window), host_labels_(host_labels), labels_(window.label_sets), depths_(window.stacks) {
  window.for_each_stack([&](StackId id, const Stack& stack) { depths_[id] = depths_[stack.caller] + 1; });
  // Its few values are rbpf's, whereas an application can make up any number of endpoints, classes and tags.
  std::string_view own_label = formats::own_label_of(window.fact("mode"));
  if (own_label == "exception") own_label = {};
  // Hundreds of processes have the same few values.
  absl::flat_hash_map<std::pair<StringId, StringId>, std::pair<std::string, std::string>> admitted;
  for_each_row(window.label_sets, [&](LabelSetId id, const LabelSet& set) {
    Labels& labels = labels_[id];
    for (const Label& label : set) {
      if (label.text == StringId::empty || window.text(label.key) == "thread") continue;
      const auto [entry, is_new] = admitted.try_emplace({label.key, label.text});
      if (is_new) {
        const std::string key = portable_key(window.text(label.key));
        const std::string& text = window.strings[label.text];
        entry->second = {key, key == own_label ? text : limiter.admit(key, text)};
      }
      labels.insert(entry->second);
    }
    if (labels.try_emplace("service_name", "unknown_service").second)
      labels.insert(host_labels.begin(), host_labels.end());
  });
}

std::map<Labels, std::vector<uint32_t>> Aggregation::by_origin() const {
  std::map<Labels, std::vector<uint32_t>> origins;
  Column<LabelSetId, std::vector<uint32_t>*> origin_of(window_.label_sets);
  for_each_row(window_.samples, [&](size_t index, const Sample& sample) {
    auto& members = origin_of[sample.labels];
    if (!members) {
      Labels origin = labels_[sample.labels];
      std::erase_if(origin,
                    [&](auto& label) { return !is_origin(label.first) && !host_labels_.contains(label.first); });
      members = &origins[origin];
    }
    members->push_back(index);
  });
  return origins;
}

Profile Aggregation::extract(std::span<const uint32_t> samples, const Labels& omitted, size_t max_depth) const {
  Profile part(window_.metadata);
  // The others count the whole window.
  std::erase_if(part.metadata.facts, [](auto& fact) { return fact.first != "mode" && fact.first != "version"; });
  // Servers make the period's type a part of a profile's name, and want one even where no timer ran.
  if (part.metadata.period_type.name.empty()) part.metadata.period_type = part.metadata.sample_types.back();
  Importer importer(window_, part);
  Column<LabelSetId, std::optional<LabelSetId>> imported(window_.label_sets);
  for (const uint32_t index : samples) {
    const Sample& sample = window_.samples[index];
    std::optional<LabelSetId>& labels = imported[sample.labels];
    if (!labels) {
      LabelSet set;
      for (const auto& [key, value] : labels_[sample.labels]) {
        if (!omitted.contains(key)) set.push_back({part.intern(key), part.intern(value), 0});
      }
      labels = part.label_sets.intern(set);
    }
    const StackId stack = depths_[sample.stack] <= max_depth
                              ? importer.stack(sample.stack)
                              : import_both_ends(window_.frames_of(sample.stack), max_depth, importer, part);
    part.add({stack, *labels, 0}, window_.values(index));
  }
  return part;
}

}  // namespace rbpf::agent
