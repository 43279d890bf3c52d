#include "rbpf/native/symbols.h"

#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <csetjmp>
#include <cstring>
#include <istream>
#include <tuple>

// Otherwise the header declares a basename that clashes with the C library's.
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

namespace rbpf::native {
namespace {

constexpr size_t max_name_size = 1024;

std::string_view name_at(const std::string& names, size_t offset) {
  return offset < names.size() ? std::string_view(&names[offset], strnlen(&names[offset], max_name_size)) : "";
}

/// A short name can stand for gigabytes of text, and a demangler cannot be told to stop. These allocate nothing, so it
/// is safe to jump out of them.
struct Demangling {
  std::array<char, max_name_size> text;
  size_t size;
  std::jmp_buf full;

  bool run(decltype(rust_demangle_callback) demangle, const char* linked) {
    size = 0;
    // NOLINTNEXTLINE(cert-err52-cpp)
    if (setjmp(full)) return true;
    return demangle(linked, 0, append, this) != 0;
  }

  static void append(const char* part, size_t part_size, void* context) {
    auto& self = *static_cast<Demangling*>(context);
    self.size += std::string_view(part, part_size).copy(self.text.data() + self.size, max_name_size - self.size);
    // NOLINTNEXTLINE(cert-err52-cpp)
    if (self.size == max_name_size) std::longjmp(self.full, 1);
  }
};

}  // namespace

Symbols::Symbols(const os::ElfFile& file) {
  os::ElfFile::SymbolTable table = file.symbol_table(SHT_SYMTAB);
  if (table.symbols.empty() || table.names.empty()) table = file.symbol_table(SHT_DYNSYM);
  std::erase_if(table.symbols, [](const Elf64_Sym& symbol) {
    const int type = ELF64_ST_TYPE(symbol.st_info);
    // An indirect function's symbol covers the code that picks it, and not the function.
    return type != STT_FUNC || symbol.st_shndx == SHN_UNDEF || symbol.st_size == 0 || symbol.st_value > UINT32_MAX ||
           symbol.st_size > UINT32_MAX - symbol.st_value;
  });
  // Of several names for one function, take the one that callers use: malloc, not __libc_malloc or __GI___libc_malloc.
  const auto rank = [&](const Elf64_Sym& symbol) {
    const std::string_view name = name_at(table.names, symbol.st_name);
    const bool is_obsolete = name.find('@') != std::string_view::npos && name.find("@@") == std::string_view::npos;
    return std::tuple(name.find_first_not_of('_'), is_obsolete, ELF64_ST_BIND(symbol.st_info) == STB_LOCAL,
                      std::min(name.size(), name.find('@')), name);
  };
  std::ranges::sort(table.symbols, [&](const Elf64_Sym& a, const Elf64_Sym& b) {
    return a.st_value != b.st_value ? a.st_value < b.st_value : rank(a) < rank(b);
  });
  for (const Elf64_Sym& symbol : table.symbols) {
    const Range range{static_cast<uint32_t>(symbol.st_value), static_cast<uint32_t>(symbol.st_value + symbol.st_size)};
    if (!symbols_.empty() && symbols_.back().range.start == range.start) continue;
    // Names may overlap in the file, so their copies could be far larger than it.
    if (names_.size() > 2 * table.names.size()) break;
    symbols_.push_back({range, static_cast<uint32_t>(names_.size())});
    names_.append(name_at(table.names, symbol.st_name)).push_back('\0');
  }
  symbols_.shrink_to_fit();
  names_.shrink_to_fit();
}

std::string_view Symbols::at(uint64_t address) const {
  const auto next = std::ranges::upper_bound(symbols_, address, {}, [](auto& symbol) { return symbol.range.start; });
  return next != symbols_.begin() && next[-1].range.contains(address) ? name_at(names_, next[-1].name) : "";
}

// A line is "ADDRESS TYPE NAME", and then "\t[MODULE]" outside the kernel proper. There are no sizes.
KernelSymbols::KernelSymbols(std::istream& list) : names_(1, '\0') {
  std::vector<std::pair<Symbol, size_t>> found;  // each with a hash of its module
  for (std::string text; std::getline(list, text);) {
    const std::string_view line = text;
    uint64_t address = 0;
    const size_t space = std::from_chars(line.begin(), line.end(), address, 16).ptr - line.begin();
    if (address == 0 || space + 3 >= line.size()) continue;
    const size_t tab = std::min(line.find('\t', space + 3), line.size());
    const std::string_view name = line.substr(space + 3, tab - space - 3);
    const bool is_code = std::string_view("tTwW").find(line[space + 1]) != std::string_view::npos;
    // Padding before a function, and arm64's marks of code and data.
    if (name.starts_with("__pfx_") || name.starts_with('$')) continue;
    // Generated code comes and goes.
    const bool has_name = is_code && name != "_etext" && name != "_einittext" && line.substr(tab) != "\t[bpf]";
    found.push_back({{address, has_name ? static_cast<uint32_t>(names_.size()) : 0},
                     std::hash<std::string_view>()(line.substr(tab))});
    if (has_name) names_.append(name).push_back('\0');
    if (tab == line.size()) own_names_size_ = names_.size();
  }
  std::ranges::stable_sort(found, {}, [](const auto& entry) { return uint64_t{entry.first.address}; });
  for (size_t i = 0; i < found.size(); ++i) {
    Symbol symbol = found[i].first;
    // Nothing says where a module's last symbol ends.
    if (i + 1 == found.size() || found[i + 1].second != found[i].second) symbol.name = 0;
    if (symbol.name != 0 || (!symbols_.empty() && symbols_.back().name != 0)) symbols_.push_back(symbol);
  }
  symbols_.shrink_to_fit();
  names_.shrink_to_fit();
}

std::string_view KernelSymbols::at(uint64_t address) const {
  const auto next = std::ranges::upper_bound(symbols_, address, {}, [](auto& symbol) { return symbol.address; });
  return next == symbols_.begin() ? "" : name_at(names_, next[-1].name);
}

std::string readable_name(std::string_view linked) {
  std::string name(linked.substr(0, std::min(linked.find('@'), max_name_size)));
  // Rust's demangler counts up to a binder's number of lifetimes, in places without printing anything.
  static const RE2 huge_binder("[FD]G[0-9A-Za-z]{2,}_");
  if (name.starts_with("_Z") || (name.starts_with("_R") && !RE2::PartialMatch(name, huge_binder))) {
    name.resize(std::min(name.size(), name.find(".llvm.")));
    // Rust's older names are valid C++ too.
    for (const auto demangle : {rust_demangle_callback, cplus_demangle_v3_callback}) {
      if (Demangling result; result.run(demangle, name.c_str())) return {result.text.data(), result.size};
    }
  }
  // Go's names have dots of their own.
  for (const char* suffix : {".cold", ".isra.", ".part.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"}) {
    name.resize(std::min(name.size(), name.find(suffix, 1)));
  }
  return name;
}

}  // namespace rbpf::native
