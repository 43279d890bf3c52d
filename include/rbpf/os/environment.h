#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace rbpf::os {

/// A variable of the environment that a process was started with. Empty if it is unset.
std::string initial_variable(pid_t pid, std::string_view name);

/// The same as the process sees it now, from its C library. That differs once it has loaded a .env file, and once it
/// has taken a long title, which wipes the initial environment. This costs about a millisecond.
std::string current_variable(pid_t pid, std::string_view name);

}  // namespace rbpf::os
