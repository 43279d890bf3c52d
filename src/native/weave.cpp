#include "rbpf/native/weave.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <optional>

namespace rbpf::native {
namespace {

struct Part {
  size_t begin;
  size_t end;
};
using Parts = absl::InlinedVector<Part, 64>;

/// What lies before, between and after the entries.
Parts parts_of(std::span<const MachineFrame> frames) {
  Parts parts{{0, frames.size()}};
  for (size_t i = 0; i < frames.size(); ++i) {
    if (frames[i].role != Role::entry) continue;
    // vm_exec and its helper are one entry.
    if (i > 0 && frames[i - 1].role == Role::entry) {
      parts.back().begin = i + 1;
    } else {
      parts.back().end = i;
      parts.push_back({i + 1, frames.size()});
    }
  }
  return parts;
}

/// What lies before the first entry, and then each entry with its callees.
Parts parts_of(std::span<const RubyFrame> frames) {
  Parts parts{{0, frames.size()}};
  for (size_t i = 0; i < frames.size(); ++i) {
    if (!frames[i].is_entry) continue;
    parts.back().end = i;
    parts.push_back({i, frames.size()});
  }
  return parts;
}

class Weaver {
 public:
  Weaver(const Stacks& stacks, std::vector<Placement>& placements)
      : ruby_(stacks.ruby), machine_(stacks.machine), placements_(placements) {}

  /// A part of the Ruby stack ends in any number of C methods, which have called each other.
  void share_out(Part machine, Part ruby) {
    size_t depth = ruby.end;
    while (depth > ruby.begin && ruby_[depth - 1].c_function) --depth;
    for (size_t method = depth, from = machine.begin; method < ruby.end; ++method) {
      const std::optional<size_t> start = start_of_method({from, machine.end}, {method, ruby.end});
      if (!start) continue;
      // What comes before a thread's first Ruby frame is the same in all.
      if (depth > 0) place({machine.begin, *start}, depth);
      machine.begin = *start;
      from = *start + 1;
      depth = method + 1;
    }
    if (depth > 0) place(machine, depth);
  }

  void place(Part machine, size_t depth) {
    for (size_t i = machine.begin; i < machine.end; ++i) {
      if (machine_[i].role == Role::work)
        placements_.push_back({static_cast<uint16_t>(i), static_cast<uint16_t>(depth)});
    }
  }

 private:
  size_t find(Part machine, uint64_t function) const {
    while (machine.begin < machine.end && machine_[machine.begin].function != function) ++machine.begin;
    return machine.begin;
  }

  /// The first machine frame of the first of these C methods, if it has any.
  std::optional<size_t> start_of_method(Part machine, Part methods) const {
    if (const size_t own = find(machine, ruby_[methods.begin].c_function); own < machine.end) return own;
    // Its function has jumped to another, which then is the next that the interpreter seems to have called.
    if (methods.begin + 1 < methods.end) machine.end = find(machine, ruby_[methods.begin + 1].c_function);
    for (size_t i = machine.begin; i < machine.end; ++i) {
      if (machine_[i].role == Role::work && (i == 0 || machine_[i - 1].role != Role::work)) return i;
    }
    return std::nullopt;
  }

  std::span<const RubyFrame> ruby_;
  std::span<const MachineFrame> machine_;
  std::vector<Placement>& placements_;
};

/// A Ruby frame is pushed just before vm_exec is called, and popped just before it returns.
bool agree(const Stacks& stacks, const Parts& machine, const Parts& ruby) {
  if (!stacks.is_ruby_whole) return false;
  if (machine.size() + 1 == ruby.size()) return stacks.is_machine_whole && stacks.ruby.back().is_entry;
  if (machine.size() == ruby.size() + 1) {
    return std::ranges::count(stacks.machine.subspan(machine.back().begin), Role::work, &MachineFrame::role) == 0;
  }
  return machine.size() == ruby.size() && (machine.size() > 1 || stacks.is_machine_whole);
}

}  // namespace

Fit weave(const Stacks& stacks, std::vector<Placement>& placements) {
  placements.clear();
  Weaver weaver(stacks, placements);
  const Parts machine = parts_of(stacks.machine);
  const Parts ruby = parts_of(stacks.ruby);
  if (!stacks.ruby.empty() && agree(stacks, machine, ruby)) {
    for (size_t i = 0; i < std::min(machine.size(), ruby.size()); ++i) weaver.share_out(machine[i], ruby[i]);
    return Fit::whole;
  }
  if (!stacks.ruby.empty() && machine.size() > 1) {
    weaver.share_out(machine.back(), ruby.back());
    return Fit::leaf_only;
  }
  weaver.place({0, stacks.machine.size()}, stacks.ruby.size());
  return stacks.ruby.empty() && stacks.is_machine_whole ? Fit::whole : Fit::detached;
}

}  // namespace rbpf::native
