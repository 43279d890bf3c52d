#pragma once

#include <iosfwd>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

/// One line a stack, in order of name: "root;caller;leaf SAMPLES".
void write_collapsed(const profile::Profile& profile, std::ostream& out);

}  // namespace rbpf::formats
