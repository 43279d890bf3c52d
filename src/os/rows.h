// Tables in a file that may be hostile.
#pragma once

#include <elf.h>

#include <cstring>
#include <optional>
#include <vector>

#include "rbpf/base/fd.h"

namespace rbpf::os {

/// Empty unless all of it can be read. Not mapped, since the file's owner could truncate it meanwhile.
template <typename Row>
std::vector<Row> read_rows(const Fd& file, uint64_t offset, uint64_t size) {
  constexpr uint64_t max_size = 32 << 20;
  std::vector<Row> rows(size <= max_size ? size / sizeof(Row) : 0);
  const size_t wanted = rows.size() * sizeof(Row);
  if (pread(file.get(), rows.data(), wanted, static_cast<off_t>(offset)) != static_cast<ssize_t>(wanted)) return {};
  return rows;
}

/// Zeros if it cannot be read.
template <typename Row>
Row read_row(const Fd& file, uint64_t offset) {
  const std::vector<Row> rows = read_rows<Row>(file, offset, sizeof(Row));
  return rows.empty() ? Row{} : rows[0];
}

/// Empty unless the file is 64-bit, little-endian ELF.
inline std::optional<Elf64_Ehdr> read_elf_header(const Fd& file) {
  const auto header = read_row<Elf64_Ehdr>(file, 0);
  return std::memcmp(header.e_ident, ELFMAG "\2\1", SELFMAG + 2) == 0 ? std::optional(header) : std::nullopt;
}

}  // namespace rbpf::os
