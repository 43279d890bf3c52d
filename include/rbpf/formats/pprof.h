#pragma once

#include <iosfwd>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

/// Writes gzipped pprof as it goes, so the memory needed is 12 bytes a stack and 4 a sample.
void write_pprof(const profile::Profile& profile, std::ostream& out);

}  // namespace rbpf::formats
