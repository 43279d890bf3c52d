// The formats of other people's viewers.
#pragma once

#include <iosfwd>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

void write_speedscope(const profile::Profile& profile, std::ostream& out);

/// The Firefox Profiler's processed format. Without a timeline, each thread's samples are laid end to end.
void write_firefox(const profile::Profile& profile, std::ostream& out);

/// Call counts are unknown, and all given as 1.
void write_callgrind(const profile::Profile& profile, std::ostream& out);

}  // namespace rbpf::formats
