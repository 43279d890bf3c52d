#include "rbpf/probe/unwind_tables.h"

#include <bpf/bpf.h>

#include <algorithm>

namespace rbpf::probe {

static_assert(sizeof native_page::rows == sizeof native_page::mappings);

bool UnwindTables::grow_to(uint32_t page_count) {
  const std::scoped_lock lock(growth_mutex_);
  for (uint32_t index = slab_count_; index * NATIVE_SLAB_PAGES < page_count; index = ++slab_count_) {
    slabs_[index] = Fd(bpf_map_create(BPF_MAP_TYPE_ARRAY, "native_slab", sizeof(uint32_t), sizeof(native_page),
                                      NATIVE_SLAB_PAGES, nullptr));
    const int slab = slabs_[index].get();
    if (slab < 0 || bpf_map_update_elem(slabs_map_.get(), &index, &slab, BPF_ANY) != 0) return false;
  }
  return true;
}

UnwindTables::Block UnwindTables::reserve(uint32_t page_count, uint32_t count) {
  const std::scoped_lock lock(runs_mutex_);
  uint32_t first = 0;
  for (auto run = runs_.begin(); run != runs_.end() && run->first - first < page_count; ++run) first = run->second;
  if (first + page_count > NATIVE_MAX_SLABS * NATIVE_SLAB_PAGES) return nullptr;
  runs_[first] = first + page_count;
  used_pages_ += page_count;
  return {new native_extent{first, count}, [self = shared_from_this(), page_count](const native_extent* extent) {
            const std::scoped_lock own_lock(self->runs_mutex_);
            self->runs_.erase(extent->first_page);
            self->used_pages_ -= page_count;
            delete extent;
          }};
}

UnwindTables::Block UnwindTables::store(std::span<const std::byte> bytes, uint32_t count) {
  const auto page_count = static_cast<uint32_t>(bytes.size() / sizeof(native_page) + 1);
  Block block = reserve(page_count, count);
  if (!block || !grow_to(block->first_page + page_count)) return nullptr;
  for (uint32_t page = block->first_page; !bytes.empty(); ++page) {
    std::array<std::byte, sizeof(native_page)> copy{};
    const size_t size = std::min(bytes.size(), copy.size());
    std::ranges::copy(bytes.first(size), copy.begin());
    bytes = bytes.subspan(size);
    const uint32_t index = page % NATIVE_SLAB_PAGES;
    if (bpf_map_update_elem(slabs_[page / NATIVE_SLAB_PAGES].get(), &index, copy.data(), BPF_ANY) != 0) return nullptr;
  }
  return block;
}

// A process that finds no room has no native frames, which is counted.
void UnwindTables::set_space(uint64_t process, const native_space& space) {
  bpf_map_update_elem(spaces_map_.get(), &process, &space, BPF_ANY);
}

void UnwindTables::erase_space(uint64_t process) { bpf_map_delete_elem(spaces_map_.get(), &process); }

}  // namespace rbpf::probe
