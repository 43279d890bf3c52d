#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rbpf::os {

/// The directory of a version 2 cgroup, given as that or as /proc/PID/cgroup shows it. Throws if there is none.
std::string find_cgroup(const std::string& path);

/// The kernel's id of the cgroup that has this directory now, or 0.
uint64_t cgroup_id(const std::string& directory);

/// What a process's cgroups tell of it. What they do not tell is empty.
struct Placement {
  std::string path;
  std::string container_id;
  std::string pod_uid;
  std::string unit;  ///< a systemd service, without ".service"
};

/// Reads the text of /proc/PID/cgroup, in version 1, 2 or both.
Placement parse_cgroups(std::string_view text);

}  // namespace rbpf::os
