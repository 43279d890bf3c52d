#include "rbpf/profile/profile.h"

#include "rbpf/base/text.h"

namespace rbpf::profile {

Profile::Profile(Metadata initial) : metadata(std::move(initial)) {
  strings.intern("");
  label_sets.intern({});
  stacks.intern({StackId::empty, FrameId{UINT32_MAX}});
}

StringId Profile::intern(std::string_view bytes) { return strings.intern(printable(bytes)); }

FunctionId Profile::intern_function(std::string_view name, std::string_view file, int32_t first_line,
                                    std::string_view mapping) {
  return functions.intern({intern(name), intern(file), first_line, mappings.intern({intern(mapping)})});
}

FrameId Profile::intern_synthetic(std::string_view name) {
  return frames.intern({intern_function(name, "", 0, synthetic_mapping), 0});
}

void Profile::add(const Sample& sample, std::span<const int64_t> amounts) {
  const size_t width = metadata.sample_types.size();
  const size_t first = samples.intern(sample) * width;
  values_.resize(samples.size() * width);
  for (size_t i = 0; i < width; ++i) values_[first + i] += amounts[i];
}

std::span<const int64_t> Profile::values(size_t sample_index) const {
  const size_t width = metadata.sample_types.size();
  return std::span(values_).subspan(sample_index * width, width);
}

std::string Profile::fact(const std::string& key) const {
  const auto found = metadata.facts.find(key);
  return found == metadata.facts.end() ? "" : printable(found->second);
}

std::string Profile::value_of(const Label& label) const {
  return label.text == StringId::empty ? std::to_string(label.number) : strings[label.text];
}

std::string Profile::label(LabelSetId labels, std::string_view key) const {
  for (const Label& label : label_sets[labels]) {
    if (text(label.key) == key) return value_of(label);
  }
  return "";
}

int64_t Profile::total(size_t column) const {
  int64_t sum = 0;
  for (size_t i = 0; i < samples.size(); ++i) sum += values(i)[column];
  return sum;
}

Column<StackId, int64_t> Profile::self_amounts(size_t column) const {
  Column<StackId, int64_t> amounts(stacks);
  for (size_t i = 0; i < samples.size(); ++i) amounts[samples[i].stack] += values(i)[column];
  return amounts;
}

std::vector<FrameId> Profile::frames_of(StackId stack) const {
  std::vector<FrameId> path;
  for (; stack != StackId::empty; stack = stacks[stack].caller) path.push_back(stacks[stack].leaf);
  std::ranges::reverse(path);
  return path;
}

}  // namespace rbpf::profile
