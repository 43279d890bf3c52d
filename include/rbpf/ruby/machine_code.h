// CRuby's small exported functions show where things are in that very build, stripped or not.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace rbpf::ruby {

struct Access {
  enum Kind {
    address,        ///< forms the address `value`
    global,         ///< reads from the address `value`
    thread_offset,  ///< reads `value` bytes from the thread pointer
    field,          ///< reads `value` bytes into something that it was given or has read
    call,           ///< calls or jumps to the address `value`
  };
  Kind kind;
  int64_t value;
  bool operator==(const Access&) const = default;
};

/// What the code at `address` touches, in order, up to its first return. `machine` is EM_X86_64 or EM_AARCH64.
/// Its own stack is left out.
std::vector<Access> trace_accesses(uint16_t machine, std::string_view code, uint64_t address);
/// The same for all of the code, through its returns and jumps. Any constant may be an address, so each counts as one.
std::vector<Access> scan_accesses(uint16_t machine, std::string_view code, uint64_t address);

}  // namespace rbpf::ruby
