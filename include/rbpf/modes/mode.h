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
};

}  // namespace rbpf::modes
