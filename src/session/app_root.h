#pragma once

#include <optional>
#include <string>

#include "rbpf/profile/profile.h"

namespace rbpf::session {

/// Where the application's own code lies, judged by the profile's files and the process's working directory.
std::optional<std::string> find_app_root(const profile::Profile& profile, std::string_view working_directory);

}  // namespace rbpf::session
