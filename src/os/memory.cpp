#include "rbpf/os/memory.h"

#include <fcntl.h>

#include <cstring>

#include "rbpf/os/process.h"

namespace rbpf::os {

// Not process_vm_readv, which waits for ever on a page that the target serves with userfaultfd.
ProcessMemory::ProcessMemory(pid_t pid) : file_(open_process_file(pid, "mem", O_RDONLY)) {}

bool ProcessMemory::read(uint64_t address, void* to, size_t size) const {
  return pread(file_.get(), to, size, static_cast<off_t>(address)) == static_cast<ssize_t>(size);
}

bool CachedMemory::read(uint64_t address, void* to, size_t size) const {
  if (size > block_size) return source_.read(address, to, size);
  for (auto* out = static_cast<char*>(to); size > 0;) {
    const size_t offset = address % block_size;
    const auto [block, is_new] = blocks_.try_emplace(address - offset);
    if (is_new && !source_.read(block->first, block->second.data(), block_size)) {
      blocks_.erase(block);
      return false;
    }
    const size_t part = std::min(size, block_size - offset);
    std::memcpy(out, block->second.data() + offset, part);
    out += part;
    address += part;
    size -= part;
  }
  return true;
}

}  // namespace rbpf::os
