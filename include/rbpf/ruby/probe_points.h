// Where a build of CRuby shows its events to the outside, stripped or not.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "rbpf/ruby/vm.h"

namespace rbpf::ruby {

/// The address of setup_exception(ec, tag, exception, cause), which is never exported. Throws Unsupported.
/// `size_of_function` gives 0 for an address at which none begins.
uint64_t find_raise_point(const os::ElfFile& file, const std::function<uint64_t(uint64_t)>& size_of_function);

/// Where a VM's allocators keep their state. Each Ractor has one, which fills one page in each pool of slots.
class Allocators {
 public:
  struct Pool {
    uint64_t page;  ///< the address of the pointer to the page that is being filled
    uint32_t slot_size;
    uint32_t counter;  ///< which of the counts has its objects
    bool operator==(const Pool&) const = default;
  };

  struct State {
    std::vector<Pool> pools;
    std::vector<uint64_t> counts;  ///< of the objects allocated so far: one for each slot size, or one for all
    bool has_ractors = false;      ///< besides the main one
  };

  /// Throws Unsupported.
  Allocators(const Vm& vm, const os::ElfFile& file, const os::Memory& memory);

  /// Empty if the process cannot be read.
  std::optional<State> read(const Vm& vm, const os::Memory& memory) const;

 private:
  uint64_t ractor_cache_ = 0;
  std::vector<uint64_t> counters_;  ///< offsets in the objspace
};

}  // namespace rbpf::ruby
