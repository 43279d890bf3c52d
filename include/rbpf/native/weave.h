// Where native frames belong among Ruby's.
//
// Ruby calls Ruby without touching the machine stack. Only when C calls Ruby does it enter vm_exec, and then the Ruby
// frame is marked as one from which to return to C. So both stacks fall into the same number of parts.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rbpf::native {

enum class Role : uint8_t {
  work,
  dispatch,  ///< the interpreter's own code or a JIT's, for which the Ruby frames stand
  entry,     ///< the same, and where C has called Ruby
};

struct MachineFrame {
  uint64_t function;  ///< its first address, or 0
  Role role;
};

struct RubyFrame {
  uint64_t c_function = 0;  ///< 0 unless it is a C method
  bool is_entry = false;
};

/// The stacks of one fiber, root first.
struct Stacks {
  std::span<const RubyFrame> ruby;
  std::span<const MachineFrame> machine;
  bool is_ruby_whole = true;
  bool is_machine_whole = true;  ///< if not, its root is missing
};

struct Placement {
  uint16_t machine_index;
  uint16_t ruby_depth;  ///< how many Ruby frames come before it
  bool operator==(const Placement&) const = default;
};

enum class Fit {
  whole,
  leaf_only,  ///< the frames above the innermost Ruby code are placed, but not those further down
  detached,   ///< frames are missing between the Ruby stack and those that are placed on top of it
};

/// Fills `placements`, in order, with the machine's frames that are to be shown.
Fit weave(const Stacks& stacks, std::vector<Placement>& placements);

}  // namespace rbpf::native
