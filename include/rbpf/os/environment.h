#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace rbpf::os {

/// An environment variable as the process sees it now; empty if it is unset. /proc would miss what a .env file has set,
/// and shows nothing once a server has taken a long title.
std::string current_variable(pid_t pid, std::string_view name);

}  // namespace rbpf::os
