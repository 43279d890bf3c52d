// The kernel's walk, run in user space: for threads that hold still, and for core files.
#pragma once

#include <memory>
#include <vector>

#include "rbpf/ruby/vm.h"
#include "rbpf/walk/records.h"

namespace rbpf::ruby {

/// Walks any number of threads and processes. It remembers witnesses as the kernel does, so keep one and reuse it.
class HostWalk {
 public:
  struct Stack {
    /// As a record that stands alone: `kept` is 0 and `count` is all frames. The thread's name is empty if it has
    /// none. The tid and the weight are left to the caller.
    walk_sample header{};
    std::vector<walk_frame> frames;  ///< root first
    std::vector<walk_note> notes;
  };

  explicit HostWalk(uint32_t max_depth, std::span<const walk_tag> tags = {});
  virtual ~HostWalk();

  /// Right only if the thread ran no Ruby code meanwhile. `process` signs the witnesses. Lasts until the next call.
  const Stack& take(const Vm& vm, const os::Memory& memory, uint64_t process, uint64_t ec, bool holds_gvl = false,
                    std::span<const walk_mark> marks = {});

  struct State;

 protected:
  /// Gets what the kernel would put in the ring. Returns false to lose it.
  virtual bool receive(const walk_raw_sample& sample);

 private:
  std::unique_ptr<State> state_;
  Stack stack_;
};

}  // namespace rbpf::ruby
