// The modes by name. Each makes a Source.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "rbpf/probe/probe.h"
#include "rbpf/ruby/context.h"

namespace rbpf::modes {

class Source;
struct Context;

struct Mode {
  std::string_view name;
  probe::Trigger trigger;
  std::unique_ptr<Source> (*make)(const Context& context);
};

/// The first is the default.
std::span<const Mode> all_modes();

/// What the user may say of a mode.
struct Options {
  const Mode* mode = &all_modes().front();
  std::vector<ruby::Tag> tags;
  std::vector<uint32_t> syscalls;  ///< the only ones to count; empty for all
  bool is_trial = false;           ///< only find out whether the mode would work, and set nothing on the target
};

}  // namespace rbpf::modes
