// Reads the code that a process has mapped, and gives its tables to the kernel.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "rbpf/base/duration.h"
#include "rbpf/native/library.h"
#include "rbpf/probe/unwind_tables.h"

namespace rbpf::resolve {

/// A process's code at one moment. Relatives with the same mappings share it.
struct AddressSpace {
  const native::Library* library_at(uint64_t address) const;
  /// Whether it maps every file that the other does, in the same place.
  bool has_files_of(const AddressSpace& other) const;

  std::vector<native::Library> libraries;  ///< in order
  native_space in_kernel{};
  probe::UnwindTables::Block mappings;
};
using SharedSpace = std::shared_ptr<const AddressSpace>;

/// Safe to call from several threads.
class SpaceReader {
 public:
  explicit SpaceReader(std::shared_ptr<probe::UnwindTables> tables);

  /// Null if the process cannot be read. `last`, if any, is returned if it still holds, and otherwise spares opening
  /// its files again. May block for as long as the process's file system likes.
  SharedSpace read(pid_t pid, uint64_t vm, const SharedSpace& last);
  /// Drops the files that no process has used for a while.
  void sweep();

 private:
  struct File {
    probe::UnwindTables::Block rows;
    std::shared_ptr<const native::Symbols> symbols;  ///< kept for the next process
    Clock::time_point used_at;
  };

  size_t held_bytes();
  native_mapping describe(const native::Library& library);

  const std::shared_ptr<probe::UnwindTables> tables_;
  const probe::UnwindTables::Block no_rules_;
  native::Loader loader_;
  std::mutex mutex_;
  absl::flat_hash_map<std::shared_ptr<native::Binary>, File> files_;
};

}  // namespace rbpf::resolve
