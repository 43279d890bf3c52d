#include "rbpf/os/core_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "rbpf/base/error.h"
#include "rows.h"

namespace rbpf::os {
namespace {

// Each thread has about five.
constexpr int max_notes = 1 << 19;

// The starts of the kernel's elf_prstatus and elf_prpsinfo, which are the same on x86-64 and arm64.
struct ThreadNote {
  std::array<int32_t, 3> signal_info;
  int16_t signal;
  std::array<uint64_t, 2> signal_sets;
  pid_t tid;
};

struct ProcessNote {
  std::array<uint64_t, 3> state_and_owner;
  pid_t pid, parent, group, session;
  std::array<char, 16> name;
};

/// The note is a count, a page size, that many ranges, and then their paths.
std::vector<CodeMapping> read_files(const Fd& file, uint64_t offset, uint64_t size) {
  struct Range {
    uint64_t start, end, first_page;
  };
  const std::vector<Range> ranges =
      read_rows<Range>(file, offset + 16, std::min(read_row<uint64_t>(file, offset), size) * sizeof(Range));
  const uint64_t before_paths = 16 + ranges.size() * sizeof(Range);
  const std::vector<char> paths = read_rows<char>(file, offset + before_paths, size - before_paths);

  std::vector<CodeMapping> files;
  std::optional<CodeMapping> head;
  auto path = paths.begin();
  for (const Range& range : ranges) {
    const auto end = std::find(path, paths.end(), '\0');
    if (end == paths.end() || end - path >= PATH_MAX) break;
    CodeMapping mapping{.start = range.start, .end = range.end, .path = {path, end}, .is_main_program = files.empty()};
    // A crashing Ruby maps its libraries once more, each in one piece, to read their symbols.
    if (head && range.first_page != 0 && mapping.path == head->path) files.push_back(*head);
    head = range.first_page == 0 ? std::optional(std::move(mapping)) : std::nullopt;
    path = end + 1;
  }
  return files;
}

uint64_t padded(uint64_t size) { return (size + 3) / 4 * 4; }

}  // namespace

CoreFile::CoreFile(Fd file, std::string_view name) : file_(std::move(file)) {
  const std::optional<Elf64_Ehdr> header = read_elf_header(file_);
  if (!header || header->e_type != ET_CORE) {
    throw Error(fmt::format("'{}' is not the core dump of a 64-bit process", name),
                "if it is compressed, unpack it first, as `coredumpctl dump -o FILE` does");
  }
  full_size_ = size_ = std::max<off_t>(lseek(file_.get(), 0, SEEK_END), 0);
  const uint64_t count =
      header->e_phnum == PN_XNUM ? read_row<Elf64_Shdr>(file_, header->e_shoff).sh_info : header->e_phnum;
  const auto segments = read_rows<Elf64_Phdr>(file_, header->e_phoff, count * sizeof(Elf64_Phdr));
  if (segments.empty()) {
    throw Error(fmt::format("the core dump '{}' is cut off or damaged in its table of contents", name),
                "take another, with `ulimit -c unlimited` and room on the disk");
  }
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_filesz) full_size_ = std::max(full_size_, segment.p_offset + segment.p_filesz);
    const uint64_t present = std::min(segment.p_filesz, size_ - std::min(segment.p_offset, size_));
    if (segment.p_type == PT_LOAD && present) regions_.push_back({segment.p_vaddr, present, segment.p_offset});
  }
  std::ranges::sort(regions_, {}, &Region::address);
  const auto notes = std::ranges::find(segments, Elf64_Word{PT_NOTE}, &Elf64_Phdr::p_type);
  if (notes != segments.end()) read_notes(notes->p_offset, std::min(notes->p_offset + notes->p_filesz, size_));
}

void CoreFile::read_notes(uint64_t offset, uint64_t end) {
  bool has_read_files = false;
  for (int i = 0; i < max_notes && offset < end; ++i) {
    const auto note = read_row<Elf64_Nhdr>(file_, offset);
    const uint64_t content = offset + sizeof note + padded(note.n_namesz);
    offset = content + padded(note.n_descsz);
    if (note.n_namesz != sizeof "CORE") continue;
    if (note.n_type == NT_PRPSINFO) {
      const auto process = read_row<ProcessNote>(file_, content);
      facts_.pid = process.pid;
      facts_.program.assign(process.name.data(), strnlen(process.name.data(), process.name.size()));
    } else if (note.n_type == NT_PRSTATUS && !facts_.signalled_tid) {
      // The thread that took the signal comes first. A debugger's own stop ends nothing.
      const auto thread = read_row<ThreadNote>(file_, content);
      facts_.signalled_tid = thread.tid;
      facts_.signal = thread.signal == SIGSTOP ? 0 : thread.signal;
    } else if (note.n_type == NT_FILE && !std::exchange(has_read_files, true)) {
      facts_.files = read_files(file_, content, note.n_descsz);
    }
  }
}

bool CoreFile::read(uint64_t address, void* to, size_t size) const {
  for (auto* out = static_cast<char*>(to); size > 0;) {
    const auto next = std::ranges::upper_bound(regions_, address, {}, &Region::address);
    if (next == regions_.begin()) return false;
    const Region& region = next[-1];
    const uint64_t into = address - region.address;
    if (into >= region.size) return false;
    const size_t part = std::min(size, region.size - into);
    // Real regions are whole pages. Crumbs would make one read cost any number of system calls.
    if (part < size && region.size < 4096) return false;
    if (pread(file_.get(), out, part, static_cast<off_t>(region.offset + into)) != static_cast<ssize_t>(part))
      return false;
    out += part;
    address += part;
    size -= part;
  }
  return true;
}

}  // namespace rbpf::os
