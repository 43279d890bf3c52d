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

Column<StackId, uint32_t> Profile::depth_first_ranks() const {
  // Going up, a stack takes its offset within its caller's subtree. Going down, offsets add up to ranks.
  Column<StackId, uint32_t> sizes(stacks, 1);
  Column<StackId, uint32_t> ranks(stacks);
  for_each_stack_upwards([&](StackId id, const Stack& stack) {
    ranks[id] = sizes[stack.caller];
    sizes[stack.caller] += sizes[id];
  });
  for_each_stack([&](StackId id, const Stack& stack) { ranks[id] += ranks[stack.caller]; });
  return ranks;
}

}  // namespace rbpf::profile
