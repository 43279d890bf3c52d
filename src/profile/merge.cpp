#include "rbpf/profile/merge.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <set>

namespace rbpf::profile {
namespace {

uint64_t count_in(const std::string& text) {
  uint64_t count = 0;
  return absl::SimpleAtoi(text, &count) ? count : 0;
}

void merge_fact(std::string_view key, std::string& into, const std::string& from) {
  static const std::set<std::string_view> sums = {
      "samples",           "lost_samples",           "frames",
      "unresolved_frames", "truncated_stacks",       "unwalked_events",
      "native_unwinds",    "partial_native_unwinds", "failed_native_unwinds"};
  static const std::set<std::string_view> lists = {"ruby_version", "app_root"};
  if (sums.contains(key)) {
    into = std::to_string(count_in(into) + count_in(from));
  } else if (key == "processes") {
    // Successive windows mostly see the same processes.
    into = std::to_string(std::max(count_in(into), count_in(from)));
  } else if (lists.contains(key)) {
    for (const auto item : absl::StrSplit(from, ',', absl::SkipEmpty())) {
      const std::string entry = "," + std::string(item);
      if (("," + into + ",").find(entry + ",") == std::string::npos) into += entry.substr(into.empty() ? 1 : 0);
    }
  }
}

}  // namespace

Importer::Importer(const Profile& from, Profile& into)
    : from_(from), into_(into), frames_(from.frames), stacks_(from.stacks), label_sets_(from.label_sets) {}

FrameId Importer::frame(FrameId id) {
  std::optional<FrameId>& copy = frames_[id];
  if (!copy) {
    const Function& function = from_.function_of(id);
    const auto import = [&](StringId text) { return into_.intern(from_.text(text)); };
    Mapping mapping = from_.mappings[function.mapping];
    mapping.file = import(mapping.file);
    mapping.build_id = import(mapping.build_id);
    Frame frame = from_.frames[id];
    frame.function = into_.functions.intern(
        {import(function.name), import(function.file), function.first_line, into_.mappings.intern(mapping)});
    copy = into_.frames.intern(frame);
  }
  return *copy;
}

StackId Importer::stack(StackId id) {
  for (; id != StackId::empty && stacks_[id] == StackId::empty; id = from_.stacks[id].caller) missing_.push_back(id);
  StackId copy = stacks_[id];
  for (; !missing_.empty(); missing_.pop_back()) {
    copy = stacks_[missing_.back()] = into_.push(copy, frame(from_.stacks[missing_.back()].leaf));
  }
  return copy;
}

LabelSetId Importer::labels(LabelSetId id) {
  std::optional<LabelSetId>& copy = label_sets_[id];
  if (!copy) {
    LabelSet labels;
    for (const Label& label : from_.label_sets[id]) {
      labels.push_back({into_.intern(from_.text(label.key)), into_.intern(from_.text(label.text)), label.number});
    }
    copy = into_.label_sets.intern(labels);
  }
  return *copy;
}

void merge(Metadata& into, const Metadata& from) {
  if (into.period != from.period) into.period = 0;
  if (into.start_ns == 0 || (from.start_ns != 0 && from.start_ns < into.start_ns)) into.start_ns = from.start_ns;
  into.duration += from.duration;
  for (const auto& [key, value] : from.facts) {
    const auto [entry, is_new] = into.facts.try_emplace(key, value);
    if (!is_new) merge_fact(key, entry->second, value);
  }
}

void merge(Profile& into, const Profile& from) {
  merge(into.metadata, from.metadata);
  Importer importer(from, into);
  for_each_row(from.samples,
               [&](size_t index, const Sample& sample) { into.add(importer.sample(sample), from.values(index)); });
}

}  // namespace rbpf::profile
