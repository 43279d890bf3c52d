#include "rbpf/ruby/threads.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <span>

#include "rbpf/walk/cruby.h"

namespace rbpf::ruby {
namespace {

// A list is a ring of nodes, each a `next` and a `prev`. Its head is one more node, in the struct that owns it.
constexpr uint64_t node_prev = 8;
constexpr uint64_t vm_ractors = 8;
constexpr uint64_t largest_offset = 2048;

/// Calls `visit` on each node until that returns false. Returns whether the ring led back to its head.
template <typename Visit>
bool follow(const os::Memory& memory, uint64_t head, size_t& budget, Visit visit) {
  absl::flat_hash_set<uint64_t> seen;
  for (uint64_t node = memory.get(head); node != head; node = memory.get(node)) {
    if (budget == 0 || !node || !seen.insert(node).second) return false;
    --budget;
    if (!visit(node)) return false;
  }
  return true;
}

/// Where the C library's own struct, at which a pthread_t points, has the tid. Ruby's copy is stale after a fork.
uint64_t pthread_tid_offset(const Image& image) {
  if (image.machine == EM_AARCH64) return image.uses_glibc ? 208 : 32;
  return image.uses_glibc ? 720 : 48;
}

uint64_t ractor_of(const Vm& vm, const os::Memory& memory, uint64_t thread) {
  const uint64_t offset = vm.layout().walk.thread_ractor;
  return offset ? memory.get(thread + offset) : vm.walk.vm;
}

/// One pass over lists that may change under it.
class Census {
 public:
  Census(const Vm& vm, const os::Memory& source) : vm_(vm), layout_(vm.layout()), source_(source), memory_(source) {}

  ThreadList take() && {
    if (!vm_.thread_list) return {};
    list_.is_complete = true;
    if (vm_.ractor_node) {
      const auto add = [&](uint64_t node) { return add_ractor(node - vm_.ractor_node), true; };
      if (!follow(memory_, vm_.walk.vm + vm_ractors, budget_, add)) list_.is_complete = false;
    } else {
      add_ractor(ractor_of(vm_, memory_, main_));
    }
    return std::move(list_);
  }

  std::optional<Thread> take_one(uint64_t address) && {
    const uint64_t ractor = ractor_of(vm_, memory_, address);
    if (!add_thread(address, ractor)) return std::nullopt;
    if (vm_.walk.gvl_holder) note_gvl(ractor, list_.threads);
    return list_.threads.front();
  }

 private:
  void add_ractor(uint64_t ractor) {
    const size_t first = list_.threads.size();
    const auto add = [&](uint64_t thread) { return add_thread(thread, ractor); };
    if (!follow(memory_, ractor + vm_.thread_list, budget_, add)) list_.is_complete = false;
    if (vm_.walk.gvl_holder) note_gvl(ractor, std::span(list_.threads).subspan(first));
  }

  bool add_thread(uint64_t address, uint64_t ractor) {
    const walk_layout& walk = layout_.walk;
    if (memory_.get(address + walk.thread_vm) != vm_.walk.vm) return false;
    uint8_t bits = 0;
    if (!memory_.read(address + walk.thread_status, &bits, sizeof bits)) return false;
    const uint64_t native = layout_.thread_native ? memory_.get(address + layout_.thread_native) : address;
    const uint64_t pthread = native ? memory_.get(native + layout_.native_pthread) : 0;
    list_.threads.push_back({.address = address,
                             .ec = memory_.get(address + walk.thread_ec),
                             .ractor = ractor,
                             .status = static_cast<uint8_t>(bits & RUBY_THREAD_STATUS_MASK),
                             .tid = pthread ? memory_.get<pid_t>(pthread + pthread_tid_offset(*vm_.image)) : 0,
                             .is_main = address == main_,
                             .is_mn = is_mn(layout_, bits),
                             .is_parked = !native});
    return true;
  }

  /// The nodes in a GVL's queue, sorted. It changes far more often than the threads do, so it has tries of its own.
  std::vector<uint64_t> queue_of(uint64_t ractor) {
    std::vector<uint64_t> nodes;
    for (int attempt = 0; attempt < 4 && vm_.walk.gvl_queue; ++attempt) {
      nodes.clear();
      const auto add = [&](uint64_t node) { return nodes.push_back(node), true; };
      if (follow(source_, ractor + vm_.walk.gvl_queue, queue_budget_, add)) break;
    }
    std::ranges::sort(nodes);
    return nodes;
  }

  void note_gvl(uint64_t ractor, std::span<Thread> threads) {
    const std::vector<uint64_t> queue = queue_of(ractor);
    const uint64_t holder = source_.get(ractor + vm_.walk.gvl_holder);
    for (Thread& thread : threads) {
      const auto node = std::ranges::lower_bound(queue, thread.address);
      const bool is_queued = node != queue.end() && *node - thread.address < layout_.walk.thread_name;
      thread.holds_gvl = thread.address == holder;
      thread.awaits_gvl = !thread.holds_gvl && awaits_gvl(layout_, thread.status, is_queued);
      thread.gvl_waiters = queue.size();
    }
  }

  const Vm& vm_;
  const Layout& layout_;
  const os::Memory& source_;
  const os::CachedMemory memory_;
  const uint64_t main_ = main_thread(vm_, memory_);
  size_t budget_ = ThreadList::max_size, queue_budget_ = ThreadList::max_size;
  ThreadList list_;
};

uint16_t offset_in(uint64_t owner, uint64_t member) { return member - owner < largest_offset ? member - owner : 0; }

/// The first list head in (holder, holder + reach].
uint16_t find_queue(const os::Memory& memory, uint64_t ractor, uint16_t holder, int reach) {
  for (int attempt = 0; attempt < 32; ++attempt) {
    for (int offset = holder + 8; offset <= holder + reach; offset += 8) {
      if (memory.get(memory.get(ractor + offset) + node_prev) == ractor + offset) return offset;
    }
  }
  return 0;
}

}  // namespace

uint64_t main_thread(const Vm& vm, const os::Memory& memory) {
  return memory.get(vm.walk.vm + vm.layout().vm_main_thread);
}

ThreadList list_threads(const Vm& vm, const os::Memory& memory) {
  ThreadList list;
  for (int attempt = 0; attempt < 3 && !list.is_complete; ++attempt) list = Census(vm, memory).take();
  return list;
}

std::optional<Thread> read_thread(const Vm& vm, const os::Memory& memory, uint64_t address) {
  return Census(vm, memory).take_one(address);
}

bool is_parked(const Vm& vm, const os::Memory& memory, uint64_t thread) {
  return vm.layout().thread_native && !memory.get(thread + vm.layout().thread_native);
}

bool awaits_gvl(const Layout& layout, uint8_t status_bits, bool is_queued) {
  // Before M:N threads, one that yields waits outside the queue. Since, one that waits for I/O may stay runnable.
  return is_queued || (!layout.has_mn_threads && (status_bits & RUBY_THREAD_STATUS_MASK) == RUBY_THREAD_RUNNABLE);
}

bool is_mn(const Layout& layout, uint8_t status_bits) {
  return layout.has_mn_threads && !(status_bits & RUBY_THREAD_DEDICATED);
}

std::vector<uint64_t> list_ractors(const Vm& vm, const os::Memory& memory, size_t limit) {
  std::vector<uint64_t> ractors;
  const auto add = [&](uint64_t node) { return ractors.push_back(node - vm.ractor_node), true; };
  if (vm.ractor_node) follow(memory, vm.walk.vm + vm_ractors, limit, add);
  return ractors;
}

void locate_threads(Vm& vm, const os::Memory& memory) {
  // The main thread is the first of its Ractor, and that is the first of the VM.
  const uint64_t main = main_thread(vm, memory);
  const uint64_t ractor = ractor_of(vm, memory, main);
  vm.thread_list = offset_in(ractor, memory.get(main + node_prev));
  if (!vm.thread_list) return;
  const bool has_ractors = ractor != vm.walk.vm;
  if (has_ractors) vm.ractor_node = offset_in(ractor, memory.get(vm.walk.vm + vm_ractors));

  // The GVL follows the VM's first word, or a Ractor's list and three counts. It begins with its holder and then its
  // lock, or since M:N threads the other way round, and then a word or two come before the queue.
  const int mutex = vm.image->mutex_size;
  const bool is_lock_first = vm.layout().has_mn_threads;
  vm.walk.gvl_holder = (has_ractors ? vm.thread_list + 32 : 8) + (is_lock_first ? mutex : 0);
  vm.walk.gvl_queue = find_queue(memory, ractor, vm.walk.gvl_holder, is_lock_first ? 24 : 8 + mutex);
}

}  // namespace rbpf::ruby
