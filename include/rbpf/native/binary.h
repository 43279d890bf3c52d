#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/native/unwind_table.h"

namespace rbpf::native {

/// Where a CRuby's interpreter is, in a file that may have been stripped.
struct Interpreter {
  /// Empty unless the file is a Ruby. Its members are empty where link-time optimization has mixed up the code.
  static std::optional<Interpreter> find(const os::ElfFile& file, const std::vector<Range>& functions);

  Range code;  ///< all of vm.c: instructions, method calls and yields
  /// vm_exec, which is on the machine stack once for each Ruby frame that C has called, and its helpers.
  std::vector<Range> entries;
};

/// What is kept of an ELF file, for all processes that map it.
struct Binary {
  explicit Binary(const os::ElfFile& file);

  std::vector<os::ElfFile::Segment> segments;
  std::string build_id;  ///< in hex; empty if there is none
  native_mark identity{};
  native_mark presence{};
  std::string debug_link;  ///< the name of its separate debug file
  uint32_t debug_checksum = 0;
  bool has_all_symbols = false;
  UnwindTable table;
  size_t table_bytes;  ///< wherever its rows are
  std::optional<Interpreter> interpreter;
};

/// Whether a file is the separate debug file of this very binary.
bool is_debug_file_of(const os::ElfFile& candidate, const Binary& binary);

}  // namespace rbpf::native
