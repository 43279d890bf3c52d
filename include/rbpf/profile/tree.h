#pragma once

#include "rbpf/profile/profile.h"

namespace rbpf::profile {

/// Links a profile's stacks downwards, from callers to callees.
class Tree {
 public:
  explicit Tree(const Profile& profile)
      : profile_(profile), first_callee_(profile.stacks), next_sibling_(profile.stacks) {
    profile.for_each_stack_upwards(
        [&](StackId id, const Stack& stack) { next_sibling_[id] = std::exchange(first_callee_[stack.caller], id); });
  }

  /// Visits every stack but the empty one depth first, without recursion: a file decides how deep they go.
  template <typename Enter, typename Leave>
  void walk(Enter enter, Leave leave) const {
    StackId id = first_callee_[StackId::empty];
    while (id != StackId::empty) {
      enter(id);
      StackId next = first_callee_[id];
      for (; next == StackId::empty && id != StackId::empty; id = profile_.stacks[id].caller) {
        leave(id);
        next = next_sibling_[id];
      }
      id = next;
    }
  }

  /// Each stack's place in that walk, from 1. The empty stack's is 0.
  Column<StackId, uint32_t> ranks() const {
    Column<StackId, uint32_t> ranks(profile_.stacks);
    uint32_t count = 0;
    walk([&](StackId id) { ranks[id] = ++count; }, [](StackId) {});
    return ranks;
  }

 private:
  const Profile& profile_;
  Column<StackId, StackId> first_callee_;
  Column<StackId, StackId> next_sibling_;
};

}  // namespace rbpf::profile
