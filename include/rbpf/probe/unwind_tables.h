// What the kernel needs to unwind native stacks.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "rbpf/base/fd.h"
#include "rbpf/native/records.h"

namespace rbpf::probe {

/// Safe to call from several threads, which may outlive the probe.
class UnwindTables : public std::enable_shared_from_this<UnwindTables> {
 public:
  /// Its pages are free again once it is dropped. Null if the kernel has no room.
  using Block = std::shared_ptr<const native_extent>;

  UnwindTables(int slabs_map, int spaces_map) : slabs_map_(dup(slabs_map)), spaces_map_(dup(spaces_map)) {}

  template <typename Row>
  Block store(const std::vector<Row>& rows) {
    return store(std::as_bytes(std::span(rows)), rows.size());
  }

  void set_space(uint64_t process, const native_space& space);
  void erase_space(uint64_t process);

  /// Of the kernel's memory, whether in use or not.
  size_t bytes() const { return size_t{slab_count_} * NATIVE_SLAB_PAGES * sizeof(native_page); }
  /// Whether half of all that it may have is in use.
  bool is_crowded() const { return used_pages_ > NATIVE_MAX_SLABS * NATIVE_SLAB_PAGES / 2; }

 private:
  Block store(std::span<const std::byte> bytes, uint32_t count);
  Block reserve(uint32_t page_count, uint32_t count);
  bool grow_to(uint32_t page_count);

  const Fd slabs_map_;
  const Fd spaces_map_;
  std::mutex growth_mutex_;  ///< held while the kernel waits for a grace period
  std::array<Fd, NATIVE_MAX_SLABS> slabs_;
  std::atomic<uint32_t> slab_count_ = 0;
  std::mutex runs_mutex_;
  std::map<uint32_t, uint32_t> runs_;  ///< the first and the end of each run of pages that is in use
  std::atomic<uint32_t> used_pages_ = 0;
};

}  // namespace rbpf::probe
