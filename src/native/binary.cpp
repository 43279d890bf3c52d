#include "rbpf/native/binary.h"

#include <absl/strings/escaping.h>
#include <zlib.h>

#include <algorithm>

namespace rbpf::native {
namespace {

template <typename T>
T value_at(std::string_view bytes, size_t offset) {
  T value{};
  if (offset + sizeof value <= bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

size_t padded(size_t size) { return (size + 3) & ~size_t{3}; }

struct BuildId {
  std::string bytes;
  uint64_t address = 0;
};

BuildId build_id_of(const os::ElfFile& file) {
  const auto section = file.section(".note.gnu.build-id");
  if (!section) return {};
  const std::string note = file.contents(*section);
  const auto header = value_at<Elf64_Nhdr>(note, 0);
  const size_t start = sizeof header + padded(header.n_namesz);
  if (header.n_type != NT_GNU_BUILD_ID || header.n_descsz < 8 || header.n_descsz > 64 || start > note.size()) return {};
  return {note.substr(start, header.n_descsz), section->sh_addr + start};
}

native_mark mark_at(const os::ElfFile& file, uint64_t address) {
  return {static_cast<uint32_t>(address), value_at<uint32_t>(file.bytes(address, sizeof(uint32_t)), 0)};
}

/// The dynamic linker writes to this table's page, which a fork therefore inherits, but leaves these entries alone.
native_mark dynamic_mark_of(const os::ElfFile& file) {
  const auto segment = std::ranges::find(file.segments(), uint32_t{PT_DYNAMIC}, &os::ElfFile::Segment::type);
  const std::string table =
      segment == file.segments().end() ? "" : file.bytes(segment->address, std::min<uint64_t>(segment->size, 4096));
  for (const Elf64_Sxword tag : {DT_FINI, DT_STRSZ}) {
    for (size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Dyn)) {
      if (value_at<Elf64_Dyn>(table, offset).d_tag == tag)
        return mark_at(file, segment->address + offset + offsetof(Elf64_Dyn, d_un));
    }
  }
  return {};
}

std::optional<uint32_t> checksum_of(const Fd& file) {
  constexpr off_t max_size = 256 << 20;
  std::vector<Bytef> buffer(1 << 16);
  uLong checksum = 0;
  for (off_t offset = 0; offset <= max_size;) {
    const ssize_t count = pread(file.get(), buffer.data(), buffer.size(), offset);
    if (count <= 0) return checksum;
    checksum = crc32(checksum, buffer.data(), count);
    offset += count;
  }
  return std::nullopt;
}

}  // namespace

Binary::Binary(const os::ElfFile& file)
    : segments(file.segments()),
      has_all_symbols(file.section(".symtab")),
      table(UnwindTable::read(file)),
      table_bytes(std::span(table.rows).size_bytes() + std::span(table.functions).size_bytes()),
      interpreter(Interpreter::find(file, table.functions)) {
  const BuildId id = build_id_of(file);
  build_id = absl::BytesToHexString(id.bytes);
  const auto first = std::ranges::find(segments, uint32_t{PT_LOAD}, &os::ElfFile::Segment::type);
  // Failing a build id, the place of the section headers follows from the size of all else.
  identity = mark_at(
      file, id.address || first == segments.end() ? id.address : first->address + offsetof(Elf64_Ehdr, e_shoff));
  presence = dynamic_mark_of(file);

  if (const auto section = file.section(".gnu_debuglink")) {
    const std::string link = file.contents(*section);
    const std::string name = link.substr(0, link.find('\0'));
    if (name.size() < 256 && name.find('/') == std::string::npos) debug_link = name;
    debug_checksum = value_at<uint32_t>(link, padded(name.size() + 1));
  }
}

bool is_debug_file_of(const os::ElfFile& candidate, const Binary& binary) {
  if (!candidate.section(".symtab")) return false;
  if (binary.build_id.empty()) return checksum_of(candidate.file()) == binary.debug_checksum;
  return absl::BytesToHexString(build_id_of(candidate).bytes) == binary.build_id;
}

}  // namespace rbpf::native
