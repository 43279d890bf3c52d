#pragma once

#include <optional>
#include <string>

#include "rbpf/ruby/heap.h"
#include "rbpf/ruby/labels.h"
#include "rbpf/ruby/line_table.h"
#include "rbpf/walk/records.h"

namespace rbpf::ruby {

/// All that is shown of the code that a frame runs: a method, a block, or a file's or a class's body.
struct Method {
  std::string name;
  std::string file;
  int32_t first_line = 0;
  bool is_c = false;
  bool continues_caller = false;        ///< a rescue or ensure clause, which is shown as the frame before it
  std::optional<uint32_t> local_count;  ///< of a method's own body, not of its blocks
  LineTable lines;
  uint64_t c_function = 0;  ///< the address of a C method's code
  bool operator==(const Method&) const = default;
};

/// Reads a frame's objects as they are now. `iseq` is 0 for a C method, and `entry` outside any method.
std::optional<Method> describe(Heap& heap, uint64_t iseq, uint64_t entry, NameStyle style);

/// When and where a frame was seen.
struct Sighting {
  walk_frame frame;
  uint64_t process;
  /// Empty if the reading is only to be compared with a proven one, so that a collection cannot mislead it.
  std::optional<uint64_t> gc_epoch;
};

/// The same, but only if they are provably what the frame was running when it was seen.
std::optional<Method> recognize(const Vm& vm, const os::Memory& memory, const Sighting& sighting, NameStyle style);

/// The name of a class that was seen in a process, if it is provably still that class. "#<Class>" if it has none.
std::optional<std::string> recognize(const Vm& vm, const os::Memory& memory, walk_class seen, uint64_t process);

}  // namespace rbpf::ruby
