#pragma once

#include <cstdint>
#include <vector>

#include "rbpf/os/memory.h"
#include "rbpf/ruby/layout.h"

namespace rbpf::ruby {

/// A copy of one iseq's lines, so that its frames need no more reads.
class LineTable {
 public:
  LineTable() = default;
  /// Empty if the table cannot be read or is past all reason.
  LineTable(const Layout& layout, const os::Memory& memory, uint64_t body);

  bool empty() const { return runs_.empty(); }
  uint64_t bytecode() const { return bytecode_; }
  uint32_t words() const { return size_; }
  bool covers(uint64_t pc) const { return pc >= bytecode_ && (pc - bytecode_) / 8 <= size_; }
  /// 0 if the pc is not in this iseq.
  int32_t line_at(uint64_t pc) const;

  bool operator==(const LineTable&) const = default;
  size_t bytes() const { return runs_.capacity() * sizeof(Run); }

 private:
  struct Run {
    uint32_t position;
    int32_t line;
    bool operator==(const Run&) const = default;
  };

  uint64_t bytecode_ = 0;
  uint32_t size_ = 0;  ///< in words
  std::vector<Run> runs_;
};

}  // namespace rbpf::ruby
