// A file's call frame information, cut down to what finding a caller takes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "rbpf/native/records.h"
#include "rbpf/os/elf_file.h"

namespace rbpf::native {

/// Link-time addresses from `start` up to `end`.
struct Range {
  uint32_t start = 0;
  uint32_t end = 0;

  bool contains(uint64_t address) const { return start <= address && address < end; }
  uint32_t size() const { return end - start; }
};

/// The one of these ranges, which are in order and apart, that holds the address.
std::optional<Range> range_at(const std::vector<Range>& ranges, uint64_t address);

struct UnwindTable {
  /// From the bytes of an .eh_frame that was linked for `address`. What is malformed gets no rule.
  static UnwindTable parse(std::string_view eh_frame, uint64_t address, uint16_t machine);
  /// The same, with rules for the stubs that linkers and kernels leave without one.
  static UnwindTable read(const os::ElfFile& file);

  std::vector<native_row> rows;  ///< the first is for address 0
  std::vector<Range> functions;
};

}  // namespace rbpf::native
