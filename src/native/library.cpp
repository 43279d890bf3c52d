#include "rbpf/native/library.h"

#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>

#include "rbpf/base/error.h"

namespace rbpf::native {
namespace {

constexpr std::string_view vdso_path = "[vdso]";

/// The kernel gives every process the same, so rbpf's own will do.
Fd open_vdso() {
  static const Fd copy = [] {
    Fd file(memfd_create("vdso", MFD_CLOEXEC));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR));
    const bool is_copied =
        header && write(file.get(), header, header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr)) > 0;
    return is_copied ? std::move(file) : Fd();
  }();
  return Fd(dup(copy.get()));
}

/// A file that may not be opened is as good as none.
template <typename Open>
std::optional<os::ElfFile> open_elf(Open open) {
  try {
    return os::ElfFile::open(open());
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// In the places where gdb looks.
std::optional<os::ElfFile> open_debug_file(pid_t pid, const Library& library) {
  const Binary& binary = *library.binary;
  std::vector<std::pair<pid_t, std::string>> places;
  if (!binary.build_id.empty()) {
    const std::string path =
        fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", binary.build_id.substr(0, 2), binary.build_id.substr(2));
    places = {{pid, path}, {getpid(), path}};
  }
  if (!binary.debug_link.empty() && library.mapping.is_file()) {
    const std::string directory(library.path().substr(0, library.path().rfind('/') + 1));
    for (const std::string& place : {directory, directory + ".debug/", "/usr/lib/debug" + directory}) {
      places.emplace_back(pid, place + binary.debug_link);
    }
  }
  for (const auto& place : places) {
    std::optional<os::ElfFile> file = open_elf([&] { return os::open_in_root(place.first, place.second); });
    if (file && is_debug_file_of(*file, binary)) return file;
  }
  return std::nullopt;
}

}  // namespace

std::string_view Library::path() const {
  constexpr std::string_view deleted = " (deleted)";
  const std::string_view whole = mapping.path;
  return whole.substr(0, whole.size() - (whole.ends_with(deleted) ? deleted.size() : 0));
}

std::string_view Library::name() const { return path().substr(path().rfind('/') + 1); }

Library::Function Library::function_at(uint64_t address) const {
  if (!binary && !mapping.is_file()) return {"", 0, Role::dispatch};
  const uint64_t linked = address - bias;
  const std::optional<Range> range = binary ? range_at(binary->table.functions, linked) : std::nullopt;
  Function function{symbols ? readable_name(symbols->at(linked)) : "", range ? range->start + bias : 0, Role::work};
  // Where the function's start is known it stands for all of it, so that its samples add up.
  if (function.name.empty()) function.name = fmt::format("{}+{:#x}", name(), range ? range->start : linked);
  if (binary && binary->interpreter) {
    // Names also find the unlikely parts of its functions, which lie elsewhere.
    const std::string_view stem = std::string_view(function.name).substr(function.name.starts_with("rb_") ? 3 : 0);
    if (binary->interpreter->code.contains(linked) || stem.starts_with("vm_")) function.role = Role::dispatch;
    if (range_at(binary->interpreter->entries, linked) || stem == "vm_exec" || stem == "vm_exec_loop") {
      function.role = Role::entry;
    }
  }
  return function;
}

template <typename T>
std::shared_ptr<T> Loader::share(Cache<T>& cache, const os::ElfFile& file) {
  const std::optional<os::FileIdentity> identity = os::identity_of(file.file());
  if (!identity) return std::make_shared<T>(file);
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<T> known = cache[*identity].lock()) return known;
  // The file may be on a file system that never answers.
  lock.unlock();
  auto fresh = std::make_shared<T>(file);
  lock.lock();
  std::erase_if(cache, [](const auto& entry) { return entry.second.expired(); });
  cache[*identity] = fresh;
  return fresh;
}

Library Loader::load(pid_t pid, const os::CodeMapping& mapping) {
  Library library = Library::unread(mapping);
  if (!mapping.is_file() && mapping.path != vdso_path) return library;
  const std::optional<os::ElfFile> file =
      open_elf([&] { return mapping.is_file() ? os::open_mapped_file(pid, mapping) : open_vdso(); });
  const auto bias =
      file ? os::ElfFile::load_bias(file->segments(), mapping.start, mapping.end, mapping.offset) : std::nullopt;
  if (!bias) return library;
  library.bias = *bias;
  library.binary = share(binaries_, *file);
  const auto debug_file = library.binary->has_all_symbols ? std::nullopt : open_debug_file(pid, library);
  library.symbols = share(symbols_, debug_file ? *debug_file : *file);
  return library;
}

}  // namespace rbpf::native
