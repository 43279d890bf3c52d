#include "sampler.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "rbpf/walk/walker.h"

namespace rbpf::snapshot {
namespace {

constexpr uint64_t page_size = probe::Copier::page_size;

/// The pages that a walk reads and the thread itself writes, in order. `slack` is room for its stacks to grow.
std::vector<uint64_t> changing_pages(const ruby::Vm& vm, const os::Memory& memory, const ruby::Thread& thread,
                                     uint64_t slack) {
  const walk_layout& layout = vm.layout().walk;
  std::set<uint64_t> pages;
  const auto add = [&](uint64_t start, uint64_t end) {
    for (uint64_t page = start / page_size; page * page_size < end && pages.size() <= probe::Copier::max_pages;
         ++page) {
      pages.insert(page * page_size);
    }
  };
  const auto word = [&](uint64_t address) { return add(address, address + 8), memory.get(address); };
  add(thread.address, thread.address + layout.thread_name);
  add(vm.walk.objspace, vm.walk.objspace + layout.gc_count + 8);
  word(thread.ractor + vm.walk.gvl_holder);
  uint64_t ec = word(thread.address + layout.thread_ec);
  for (int i = 0; i < WALK_MAX_FIBERS && ec; ++i) {
    const uint64_t values = word(ec + layout.ec_stack);
    const uint64_t leaf = std::max(word(ec + layout.ec_cfp), values);
    add(leaf - std::min(slack, leaf - values), values + 8 * word(ec + layout.ec_stack_size));
    // Compiled code may not have written its sp yet, and a half-written frame has an earlier call's.
    uint64_t top = values;
    for (const int field : {int{layout.frame_sp}, int{layout.frame_ep}, layout.frame_size + layout.frame_sp}) {
      if (const uint64_t address = memory.get(leaf + field); address < leaf) top = std::max(top, address + 8);
    }
    add(values, std::min(top + slack, leaf));
    const uint64_t fiber = word(ec + layout.ec_fiber);
    const uint64_t resumer = word(fiber + layout.fiber_prev);
    ec = resumer ? resumer + (ec - fiber) : 0;
  }
  return {pages.begin(), pages.end()};
}

/// The copied pages, over the live process.
class CopiedMemory : public os::Memory {
 public:
  CopiedMemory(std::span<const uint64_t> addresses, std::span<const char* const> pages, const os::Memory& live)
      : addresses_(addresses), pages_(pages), live_(live) {}

  bool read(uint64_t address, void* to, size_t size) const override {
    for (auto* out = static_cast<char*>(to); size > 0;) {
      const size_t offset = address % page_size;
      const size_t part = std::min(size, page_size - offset);
      const auto found = std::ranges::lower_bound(addresses_, address - offset);
      if (found == addresses_.end() || *found != address - offset) {
        if (!live_.read(address, out, part)) return false;
      } else if (const char* page = pages_[found - addresses_.begin()]) {
        std::memcpy(out, page + offset, part);
      } else {
        return false;
      }
      out += part;
      address += part;
      size -= part;
    }
    return true;
  }

 private:
  std::span<const uint64_t> addresses_;
  std::span<const char* const> pages_;
  const os::Memory& live_;
};

}  // namespace

std::optional<Sampler::Sample> Sampler::take(Reader& reader, const ruby::Thread& thread, pid_t tid) {
  if (refusal_) return std::nullopt;
  const ruby::Vm& vm = reader.vm();
  std::vector<uint64_t> addresses;
  std::optional<std::vector<const char*>> pages;
  try {
    if (!copier_) copier_.emplace();
    addresses = changing_pages(vm, reader.memory(), thread, 8 * page_size);
    pages = copier_->copy(tid, addresses, std::chrono::milliseconds(3));
  } catch (const Error& error) {
    refusal_ = error;
  }
  if (!pages) return std::nullopt;

  // The thread may have outgrown the pages, entered another fiber, or moved to another native thread.
  const CopiedMemory copy(addresses, *pages, reader.memory());
  if (!std::ranges::includes(addresses, changing_pages(vm, copy, thread, 0))) return std::nullopt;
  const std::optional<ruby::Thread> then = ruby::read_thread(vm, copy, thread.address);
  if (!then || then->tid != thread.tid) return std::nullopt;
  Walked walked = reader.walk(*then, copy);

  // The objects that the copy leads to were read just now, and are the same only within an epoch.
  const walk_gc gc = walk_read_gc(&ruby::Heap(vm, reader.memory()).view(), vm.walk.objspace);
  if (walk_epoch(&gc, walk_phase(&gc)) != walked.header.gc_epoch) return std::nullopt;
  return Sample{*then, std::move(walked)};
}

}  // namespace rbpf::snapshot
