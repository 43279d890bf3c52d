#include "rbpf/os/elf_file.h"

#include <libelf.h>

#include <algorithm>

namespace rbpf::os {
namespace {

constexpr size_t max_table_size = 32 << 20;

template <typename Row>
std::span<const Row> rows_of(Elf_Scn* section, uint32_t type) {
  const Elf64_Shdr* header = elf64_getshdr(section);
  if (!header || header->sh_type != type || header->sh_size > max_table_size) return {};
  const Elf_Data* data = elf_getdata(section, nullptr);
  if (!data || !data->d_buf) return {};
  return {static_cast<const Row*>(data->d_buf), data->d_size / sizeof(Row)};
}

// With the escapes for larger counts, libelf would allocate whatever a sparse file claims.
bool has_modest_tables(const Fd& file) {
  Elf64_Ehdr header{};
  return pread(file.get(), &header, sizeof header, 0) == sizeof header && header.e_ident[EI_CLASS] == ELFCLASS64 &&
         header.e_shnum > 0 && header.e_shnum < 4096 && header.e_phnum < 256;
}

}  // namespace

std::optional<ElfFile> ElfFile::open(Fd file) {
  static const bool is_ready = elf_version(EV_CURRENT) != EV_NONE;
  if (!is_ready || !has_modest_tables(file)) return std::nullopt;
  ElfFile result;
  // Read, not mapped: its owner could truncate it under us.
  result.elf_.reset(elf_begin(file.get(), ELF_C_READ, nullptr), elf_end);
  result.file_ = std::move(file);
  const Elf64_Ehdr* header = elf64_getehdr(result.elf_.get());
  const Elf64_Phdr* segments = elf64_getphdr(result.elf_.get());
  size_t count = 0;
  if (!header || !segments || elf_getphdrnum(result.elf_.get(), &count) != 0) return std::nullopt;
  result.machine_ = header->e_machine;
  for (const Elf64_Phdr& segment : std::span(segments, count)) {
    result.segments_.push_back({segment.p_vaddr, segment.p_offset, segment.p_filesz, segment.p_type, segment.p_flags});
  }
  result.read_dynamic_tables();
  return result;
}

void ElfFile::read_dynamic_tables() {
  // No more tables are read than a real file has, however many sections claim to be one.
  int symbol_tables = 0;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section));) {
    const Elf64_Shdr* header = elf64_getshdr(section);
    if (!header || !(header->sh_flags & SHF_ALLOC)) continue;
    if (header->sh_type == SHT_DYNSYM && symbol_tables++ == 0) {
      symbols_ = rows_of<Elf64_Sym>(section, SHT_DYNSYM);
      const auto names = rows_of<char>(elf_getscn(elf_.get(), header->sh_link), SHT_STRTAB);
      names_ = {names.data(), names.size()};
    } else if (header->sh_type == SHT_RELA && relocation_sections_.size() < 2) {
      relocation_sections_.push_back(elf_ndxscn(section));
    }
  }
}

std::optional<uint64_t> ElfFile::exported(std::string_view name) const {
  for (const Elf64_Sym& symbol : symbols_) {
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names_.size()) continue;
    const std::string_view text = names_.substr(symbol.st_name, name.size() + 1);
    if (text.size() > name.size() && text.back() == '\0' && text.starts_with(name)) return symbol.st_value;
  }
  return std::nullopt;
}

bool ElfFile::links_name_starting(std::string_view prefix) const {
  return names_.find('\0' + std::string(prefix)) != std::string_view::npos;
}

std::optional<ElfFile::Relocation> ElfFile::relocation_at(uint64_t address) const {
  for (const size_t index : relocation_sections_) {
    const auto table = rows_of<Elf64_Rela>(elf_getscn(elf_.get(), index), SHT_RELA);
    const auto found = std::ranges::find(table, address, &Elf64_Rela::r_offset);
    if (found == table.end()) continue;
    const size_t symbol = ELF64_R_SYM(found->r_info);
    return Relocation{static_cast<uint32_t>(ELF64_R_TYPE(found->r_info)),
                      (symbol < symbols_.size() ? symbols_[symbol].st_value : 0) + found->r_addend};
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
