#include "rbpf/os/elf_file.h"

#include <algorithm>

#include "rows.h"

namespace rbpf::os {
namespace {

using os::read_rows;

template <typename Row>
std::vector<Row> read_rows(const Fd& file, const Elf64_Shdr& section) {
  return read_rows<Row>(file, section.sh_offset, section.sh_size);
}

bool is_name_at(std::string_view names, size_t offset, std::string_view name) {
  const std::string_view text = names.substr(std::min(offset, names.size()), name.size() + 1);
  return text.size() > name.size() && text.back() == '\0' && text.starts_with(name);
}

}  // namespace

// Not libelf, which allocates for as many sections as a sparse file claims, by a header that it reads for itself.
std::optional<ElfFile> ElfFile::open(Fd file) {
  const std::optional<Elf64_Ehdr> found = read_elf_header(file);
  if (!found) return std::nullopt;
  const Elf64_Ehdr& header = *found;
  ElfFile result;
  result.machine_ = header.e_machine;
  const uint64_t segment_count = std::min<uint64_t>(header.e_phnum, 256);
  for (const auto& segment : read_rows<Elf64_Phdr>(file, header.e_phoff, segment_count * sizeof(Elf64_Phdr))) {
    result.segments_.push_back({segment.p_vaddr, segment.p_offset, segment.p_filesz, segment.p_type, segment.p_flags});
  }
  result.sections_ = read_rows<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  result.section_names_index_ = header.e_shstrndx;
  // A real file has one table for its data and one for its calls.
  for (const Elf64_Shdr& section : result.sections_) {
    if (section.sh_type == SHT_RELA && section.sh_flags & SHF_ALLOC && result.relocation_tables_.size() < 2) {
      result.relocation_tables_.push_back(section);
    }
  }
  result.file_ = std::move(file);
  result.dynamic_ = result.symbol_table(SHT_DYNSYM);
  return result;
}

std::optional<Elf64_Shdr> ElfFile::section(std::string_view name) const {
  if (section_names_index_ >= sections_.size()) return std::nullopt;
  if (!section_names_) section_names_ = contents(sections_[section_names_index_]);
  for (const Elf64_Shdr& candidate : sections_) {
    if (is_name_at(*section_names_, candidate.sh_name, name)) return candidate;
  }
  return std::nullopt;
}

std::string ElfFile::contents(const Elf64_Shdr& section) const {
  const auto bytes = section.sh_type == SHT_NOBITS ? std::vector<char>() : read_rows<char>(file_, section);
  return {bytes.begin(), bytes.end()};
}

ElfFile::SymbolTable ElfFile::symbol_table(uint32_t type) const {
  const auto table = std::ranges::find(sections_, type, &Elf64_Shdr::sh_type);
  if (table == sections_.end() || table->sh_link >= sections_.size()) return {};
  return {read_rows<Elf64_Sym>(file_, *table), contents(sections_[table->sh_link])};
}

std::optional<uint64_t> ElfFile::exported(std::string_view name) const {
  for (const Elf64_Sym& symbol : dynamic_.symbols) {
    if (symbol.st_shndx != SHN_UNDEF && is_name_at(dynamic_.names, symbol.st_name, name)) return symbol.st_value;
  }
  return std::nullopt;
}

bool ElfFile::links_name_starting(std::string_view prefix) const {
  return dynamic_.names.find('\0' + std::string(prefix)) != std::string_view::npos;
}

std::optional<ElfFile::Relocation> ElfFile::relocation_at(uint64_t address) const {
  if (!relocations_) {
    relocations_.emplace();
    for (const Elf64_Shdr& table : relocation_tables_) relocations_->push_back(read_rows<Elf64_Rela>(file_, table));
  }
  for (const std::vector<Elf64_Rela>& table : *relocations_) {
    const auto found = std::ranges::find(table, address, &Elf64_Rela::r_offset);
    if (found == table.end()) continue;
    const size_t symbol = ELF64_R_SYM(found->r_info);
    return Relocation{static_cast<uint32_t>(ELF64_R_TYPE(found->r_info)),
                      (symbol < dynamic_.symbols.size() ? dynamic_.symbols[symbol].st_value : 0) + found->r_addend};
  }
  return std::nullopt;
}

std::optional<uint64_t> ElfFile::code_offset(uint64_t address) const {
  for (const Segment& segment : segments_) {
    const uint64_t inside = address - segment.address;
    if (segment.type == PT_LOAD && segment.flags & PF_X && inside < segment.size) return segment.offset + inside;
  }
  return std::nullopt;
}

std::string ElfFile::bytes(uint64_t address, size_t size) const {
  for (const Segment& segment : segments_) {
    const uint64_t into = address - segment.address;
    if (segment.type != PT_LOAD || into >= segment.size) continue;
    std::string result(std::min(size, segment.size - into), '\0');
    const ssize_t count = pread(file_.get(), result.data(), result.size(), static_cast<off_t>(segment.offset + into));
    result.resize(std::max<ssize_t>(count, 0));
    return result;
  }
  return {};
}

std::optional<uint64_t> ElfFile::load_bias(std::span<const Segment> segments, uint64_t start, uint64_t end,
                                           uint64_t offset) {
  // lld starts a segment in the middle of a page, so a mapping may begin before it.
  for (const Segment& segment : segments) {
    if (segment.type == PT_LOAD && segment.flags & PF_X && offset < segment.offset + segment.size &&
        segment.offset < offset + (end - start)) {
      return start - offset - (segment.address - segment.offset);
    }
  }
  return std::nullopt;
}

}  // namespace rbpf::os
