#pragma once

#include <absl/container/node_hash_map.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>

#include "rbpf/base/fd.h"

namespace rbpf::os {

/// Another address space, read-only.
class Memory {
 public:
  virtual ~Memory() = default;

  /// Reads all `size` bytes, or returns false.
  virtual bool read(uint64_t address, void* to, size_t size) const = 0;

  /// Zero where nothing can be read.
  template <typename T = uint64_t>
  T get(uint64_t address) const {
    T value{};
    return read(address, &value, sizeof value) ? value : T{};
  }
};

/// A live process. Every read fails once it has exited or run exec.
class ProcessMemory : public Memory {
 public:
  explicit ProcessMemory(pid_t pid);
  bool read(uint64_t address, void* to, size_t size) const override;

 private:
  Fd file_;
};

/// Turns the small neighbouring reads of one short job into few system calls. What it has read, it never rereads.
class CachedMemory : public Memory {
 public:
  explicit CachedMemory(const Memory& source) : source_(source) {}
  bool read(uint64_t address, void* to, size_t size) const override;

 private:
  static constexpr size_t block_size = 512;
  using Block = std::array<char, block_size>;

  const Memory& source_;
  mutable absl::node_hash_map<uint64_t, Block> blocks_;
};

}  // namespace rbpf::os
