// What the machine must offer. Each function returns what it found, or throws with the remedy.
#pragma once

#include <string>

namespace rbpf::probe {

std::string require_kernel();
std::string require_btf();
std::string require_own_proc();
std::string require_privileges();

/// What to do when the kernel says that something is not permitted.
std::string privilege_remedy();

}  // namespace rbpf::probe
