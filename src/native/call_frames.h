// The parser of .eh_frame, as the Linux Standard Base and DWARF's "Call Frame Information" define it.
#pragma once

#include "rbpf/native/unwind_table.h"

namespace rbpf::native {

/// Rules in the order in which they were found.
struct CallFrames {
  struct Function {
    Range range;
    uint32_t first_row;
    uint32_t end_row;
  };

  std::vector<Function> functions;
  std::vector<native_row> rows;
};

CallFrames parse_call_frames(std::string_view eh_frame, uint64_t address, uint16_t machine);

inline bool is_same(const native_rule& a, const native_rule& b) {
  return a.kind == b.kind && a.cfa == b.cfa && a.fp_slot == b.fp_slot && a.return_slot == b.return_slot;
}

}  // namespace rbpf::native
