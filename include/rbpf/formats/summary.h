#pragma once

#include <iosfwd>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

void write_summary(const profile::Profile& profile, std::ostream& out);

}  // namespace rbpf::formats
