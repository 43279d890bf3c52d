#pragma once

#include <algorithm>
#include <vector>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

/// A profile's stacks with frames of equal key merged, as a flame graph shows them. Node 0 is the root, and a node's
/// caller has a lower number.
class MergedTree {
 public:
  template <typename KeyOf>
  MergedTree(const profile::Profile& profile, KeyOf key_of) : profile_(profile), of_stack_(profile.stacks) {
    nodes_.intern({0, UINT32_MAX});
    profile.for_each_stack([&](profile::StackId id, const profile::Stack& stack) {
      of_stack_[id] = nodes_.intern({of_stack_[stack.caller], static_cast<uint32_t>(key_of(stack.leaf))});
    });
  }

  uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  uint32_t caller(uint32_t node) const { return nodes_[node].first; }
  uint32_t key(uint32_t node) const { return nodes_[node].second; }

  std::vector<int64_t> self(size_t column) const {
    std::vector<int64_t> amounts(size());
    for (size_t i = 0; i < profile_.samples.size(); ++i)
      amounts[of_stack_[profile_.samples[i].stack]] += profile_.values(i)[column];
    return amounts;
  }

  std::vector<int64_t> total(size_t column) const {
    std::vector<int64_t> amounts = self(column);
    for (uint32_t node = size() - 1; node > 0; --node) amounts[caller(node)] += amounts[node];
    return amounts;
  }

  /// Calls `visit(node, depth)` depth first, with a node's callees in order of `name_of(key)`. The root has depth 0.
  /// The callees of a node for which it returns false are passed over.
  template <typename NameOf, typename Visit>
  void walk(NameOf name_of, Visit visit) const {
    std::vector<uint32_t> first_callee(size());
    std::vector<uint32_t> next_sibling(size());
    for (uint32_t node = 1; node < size(); ++node) next_sibling[node] = std::exchange(first_callee[caller(node)], node);
    std::vector<std::pair<uint32_t, size_t>> pending = {{0, 0}};
    while (!pending.empty()) {
      const auto [node, depth] = pending.back();
      pending.pop_back();
      if (!visit(node, depth)) continue;
      const auto start = std::ssize(pending);
      for (uint32_t callee = first_callee[node]; callee != 0; callee = next_sibling[callee])
        pending.emplace_back(callee, depth + 1);
      std::sort(pending.begin() + start, pending.end(),
                [&](auto a, auto b) { return name_of(key(b.first)) < name_of(key(a.first)); });
    }
  }

 private:
  const profile::Profile& profile_;
  profile::Table<uint32_t, std::pair<uint32_t, uint32_t>> nodes_;
  profile::Column<profile::StackId, uint32_t> of_stack_;
};

}  // namespace rbpf::formats
