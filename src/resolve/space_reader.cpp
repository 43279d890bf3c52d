#include "rbpf/resolve/space_reader.h"

#include <malloc.h>

#include <algorithm>

#include "rbpf/base/clock.h"
#include "rbpf/base/error.h"

namespace rbpf::resolve {
namespace {

using namespace std::chrono_literals;
using native::Library;

/// Of one process's tables and symbols, so that it cannot take the room of all others. Rails needs a tenth of it.
constexpr size_t max_bytes = 128 << 20;
constexpr size_t max_total_bytes = 1 << 30;

const Library* find(const AddressSpace* space, const os::CodeMapping& mapping) {
  const Library* library = space ? space->library_at(mapping.start) : nullptr;
  return library && library->mapping == mapping ? library : nullptr;
}

bool can_be_unloaded(const Library& library) {
  return !library.binary->interpreter && library.mapping.is_file() && !library.mapping.is_main_program &&
         !library.name().starts_with("libc.so");
}

std::vector<os::CodeMapping> mappings_of(pid_t pid) {
  try {
    std::vector<os::CodeMapping> mappings = os::code_mappings_of(pid);
    mappings.resize(std::min<size_t>(mappings.size(), NATIVE_MAX_MAPPINGS - 1));
    return mappings;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

const Library* AddressSpace::library_at(uint64_t address) const {
  const auto found =
      std::ranges::upper_bound(libraries, address, {}, [](auto& library) { return library.mapping.end; });
  return found != libraries.end() && found->mapping.start <= address ? &*found : nullptr;
}

bool AddressSpace::has_files_of(const AddressSpace& other) const {
  return std::ranges::all_of(other.libraries, [&](const Library& library) {
    return !library.mapping.is_file() || find(this, library.mapping);
  });
}

SpaceReader::SpaceReader(std::shared_ptr<probe::UnwindTables> tables)
    : tables_(std::move(tables)), no_rules_(tables_->store(std::vector<native_row>(1))) {
  if (!no_rules_)
    throw os_error("cannot give the kernel unwind tables", errno, "free some memory, or leave out --native");
}

SharedSpace SpaceReader::read(pid_t pid, uint64_t vm, const SharedSpace& last) {
  const std::vector<os::CodeMapping> mappings = mappings_of(pid);
  if (mappings.empty()) return nullptr;
  if (last && std::ranges::equal(mappings, last->libraries, {}, {}, &Library::mapping)) return last;

  auto space = std::make_shared<AddressSpace>();
  native_space& in_kernel = space->in_kernel;
  in_kernel = {.read_ns = now_ns(), .vm = vm};
  std::vector<native_mapping> described;
  size_t bytes = 0;
  const size_t room = std::min(max_bytes, max_total_bytes - std::min(held_bytes(), max_total_bytes));
  for (const os::CodeMapping& mapping : mappings) {
    const Library* known = find(last.get(), mapping);
    const Library& library = space->libraries.emplace_back(known          ? *known
                                                           : bytes < room ? loader_.load(pid, mapping)
                                                                          : Library::unread(mapping));
    described.push_back(describe(library));
    if (!library.binary) continue;
    bytes += library.binary->table_bytes + library.symbols->bytes();
    if (library.binary->interpreter) {
      in_kernel.ruby_start = in_kernel.ruby_start ? in_kernel.ruby_start : mapping.start;
      in_kernel.ruby_end = mapping.end;
    }
  }
  space->mappings = tables_->store(described);
  if (!space->mappings) return nullptr;
  in_kernel.mappings = *space->mappings;
  // Making a table takes several times its size.
  if (!last) malloc_trim(0);
  return space;
}

native_mapping SpaceReader::describe(const Library& library) {
  native_mapping mapping{library.mapping.start, library.mapping.end, library.bias};
  if (library.mapping.is_file()) mapping.rows = *no_rules_;
  if (!library.binary) return mapping;
  if (can_be_unloaded(library)) {
    mapping.identity = library.binary->identity;
    mapping.presence = library.binary->presence;
  }
  const std::scoped_lock lock(mutex_);
  File& file = files_[library.binary];
  if (!file.rows) file.rows = tables_->store(library.binary->table.rows);
  if (file.rows) library.binary->table.rows = std::vector<native_row>();
  file.symbols = library.symbols;
  file.used_at = Clock::now();
  mapping.rows = file.rows ? *file.rows : *no_rules_;
  return mapping;
}

size_t SpaceReader::held_bytes() {
  const std::scoped_lock lock(mutex_);
  size_t bytes = 0;
  for (const auto& [binary, file] : files_) bytes += binary->table_bytes + file.symbols->bytes();
  return bytes;
}

void SpaceReader::sweep() {
  // Storing a table can take milliseconds.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const Clock::time_point now = Clock::now();
  for (auto& [binary, file] : files_) {
    if (binary.use_count() > 1) file.used_at = now;
  }
  // A host runs the same short scripts again and again, but those must not crowd out what is running.
  const Duration patience = tables_->is_crowded() ? 0s : 90s;
  absl::erase_if(files_, [&](const auto& entry) { return now - entry.second.used_at > patience; });
}

}  // namespace rbpf::resolve
