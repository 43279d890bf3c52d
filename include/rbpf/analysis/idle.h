// Most of a server's wall time is threads that wait for work. It explains no slow request, so views leave it out.
#pragma once

#include <optional>

#include "rbpf/profile/profile.h"

namespace rbpf::analysis {

/// The profile less the samples in which a thread waits for work, or nothing if there are none. Stacks must be whole.
std::optional<profile::Profile> without_idle(const profile::Profile& profile);

/// The fact in which that notes how much of the default sample type it left out.
inline constexpr const char* idle_fact = "hidden_idle";

}  // namespace rbpf::analysis
