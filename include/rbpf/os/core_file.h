#pragma once

#include <string>
#include <vector>

#include "rbpf/os/memory.h"
#include "rbpf/os/process.h"

namespace rbpf::os {

/// The memory in a core dump from the kernel or from gdb. The file may be hostile, or lack any part.
class CoreFile : public Memory {
 public:
  struct Region {
    uint64_t address;
    uint64_t size;  ///< of what the file has of it
    uint64_t offset;
  };

  /// What its notes say. gdb writes them last, so a truncated dump may have none.
  struct Facts {
    pid_t pid = 0;
    std::string program;
    int signal = 0;  ///< that ended it
    pid_t signalled_tid = 0;
    std::vector<CodeMapping> files;  ///< the first mapping of the program and of each library
  };

  /// Throws unless it is a core dump. `name` is for errors.
  CoreFile(Fd file, std::string_view name);

  bool read(uint64_t address, void* to, size_t size) const override;

  const Facts& facts() const { return facts_; }
  /// By address.
  const std::vector<Region>& regions() const { return regions_; }
  uint64_t size() const { return size_; }
  /// More than size() if it is truncated.
  uint64_t full_size() const { return full_size_; }

 private:
  void read_notes(uint64_t offset, uint64_t end);

  Fd file_;
  uint64_t size_ = 0, full_size_ = 0;
  std::vector<Region> regions_;
  Facts facts_;
};

}  // namespace rbpf::os
