// Names for the addresses of machine code.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rbpf/native/unwind_table.h"

namespace rbpf::native {

/// The functions that an ELF file names.
class Symbols {
 public:
  /// From .symtab, or else from .dynsym.
  explicit Symbols(const os::ElfFile& file);

  /// The name as it is linked. Empty unless a symbol's own size covers the address.
  std::string_view at(uint64_t address) const;
  size_t bytes() const { return symbols_.size() * sizeof(Symbol) + names_.size(); }

 private:
  struct Symbol {
    Range range;
    uint32_t name;
  };

  std::vector<Symbol> symbols_;  ///< in order
  std::string names_;
};

/// The running kernel's functions.
class KernelSymbols {
 public:
  /// From the text of /proc/kallsyms.
  explicit KernelSymbols(std::istream& list);

  /// Whether the kernel withheld the list or its addresses.
  bool empty() const { return symbols_.empty(); }
  /// Empty outside the kernel and the modules that were loaded when the list was read.
  std::string_view at(uint64_t address) const;
  /// For when one has been unloaded, since other code may take its place.
  void forget_modules() { names_.resize(own_names_size_); }

 private:
  struct __attribute__((packed)) Symbol {
    uint64_t address;
    uint32_t name;
  };

  std::vector<Symbol> symbols_;  ///< in order; each reaches to the next
  std::string names_;
  size_t own_names_size_ = 1;  ///< the modules' come last
};

/// A C++ or Rust name as it is written, less parameters and hashes. For every name, less what the compiler and the
/// linker append, such as ".cold", ".isra.0" and "@@GLIBC_2.34", so that the parts of one function add up.
std::string readable_name(std::string_view linked);

}  // namespace rbpf::native
