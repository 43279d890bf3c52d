#pragma once

#include <elf.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rbpf/base/fd.h"

namespace rbpf::os {

/// A 64-bit ELF file that may be hostile. Addresses are link-time ones.
class ElfFile {
 public:
  struct Segment {
    uint64_t address;
    uint64_t offset;
    uint64_t size;  ///< in the file
    uint32_t type;
    uint32_t flags;
  };

  struct Relocation {
    uint32_t type;
    uint64_t value;  ///< its symbol's value plus its addend
  };

  struct SymbolTable {
    std::vector<Elf64_Sym> symbols;
    std::string names;
  };

  /// Empty unless it is little-endian. A table past what any real file needs is left out.
  static std::optional<ElfFile> open(Fd file);

  uint16_t machine() const { return machine_; }
  const std::vector<Segment>& segments() const { return segments_; }

  std::optional<Elf64_Shdr> section(std::string_view name) const;
  std::string contents(const Elf64_Shdr& section) const;
  /// `type` is SHT_SYMTAB or SHT_DYNSYM.
  SymbolTable symbol_table(uint32_t type) const;
  const Fd& file() const { return file_; }

  /// A defined symbol of the dynamic table, which stripping leaves alone.
  std::optional<uint64_t> exported(std::string_view name) const;
  /// Whether a name such as "GLIBC_2.17" begins so among those that the dynamic linker reads.
  bool links_name_starting(std::string_view prefix) const;
  std::optional<Relocation> relocation_at(uint64_t address) const;

  /// Empty unless the address is in the file's code.
  std::optional<uint64_t> code_offset(uint64_t address) const;
  /// Up to `size` bytes; fewer where the segment ends.
  std::string bytes(uint64_t address, size_t size) const;

  /// What to add to an address, given that the code at `offset` in the file is mapped at [start, end).
  static std::optional<uint64_t> load_bias(std::span<const Segment> segments, uint64_t start, uint64_t end,
                                           uint64_t offset);

 private:
  ElfFile() = default;

  Fd file_;
  uint16_t machine_ = 0;
  std::vector<Segment> segments_;
  std::vector<Elf64_Shdr> sections_;
  uint16_t section_names_index_ = 0;
  SymbolTable dynamic_;
  mutable std::optional<std::string> section_names_;  ///< read when first needed
  std::vector<Elf64_Shdr> relocation_tables_;
  mutable std::optional<std::vector<std::vector<Elf64_Rela>>> relocations_;  ///< read when first needed
};

}  // namespace rbpf::os
