#include "rbpf/os/cgroup.h"

#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <re2/re2.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>

#include "rbpf/base/error.h"

namespace rbpf::os {
namespace {

Placement parse_path(const std::string& path) {
  // An ECS task's id is 32 digits, a dash and a number. conmon is CRI-O's and Podman's monitor, outside the container.
  static const RE2 container(R"((?:.*[-:])?([0-9a-f]{64}|[0-9a-f]{32}-\d+)(?:\.scope)?)");
  static const RE2 pod(R"(pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32}))");
  static const RE2 service(R"((.+)\.service)");
  Placement placement{path};
  RE2::PartialMatch(path, pod, &placement.pod_uid);
  std::ranges::replace(placement.pod_uid, '_', '-');
  const std::vector<std::string> parts = absl::StrSplit(path, '/');
  for (const std::string& part : parts) {
    if (part.find("conmon") == std::string::npos && RE2::FullMatch(part, container, &placement.container_id)) {
      // A service above a container is the runtime's.
      placement.unit.clear();
    } else if (!part.starts_with("user@")) {
      RE2::FullMatch(part, service, &placement.unit);
    }
  }
  return placement;
}

}  // namespace

uint64_t cgroup_id(const std::string& directory) {
  struct statfs system {};
  struct stat status {};
  const bool is_cgroup = statfs(directory.c_str(), &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC &&
                         stat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
  return is_cgroup ? status.st_ino : 0;
}

std::string find_cgroup(const std::string& path) {
  for (const std::string root : {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/"}) {
    if (!path.empty() && cgroup_id(root + path)) return std::filesystem::absolute(root + path).lexically_normal();
  }
  throw Error(fmt::format("'{}' is no version 2 cgroup", path),
              "give a directory of the cgroup2 mount, or the path after 0:: in /proc/PID/cgroup");
}

Placement parse_cgroups(std::string_view text) {
  const auto rank = [](const Placement& placement) {
    return std::tuple(!placement.container_id.empty(), !placement.unit.empty(), placement.path.size() > 1);
  };
  Placement best;
  for (const auto line : absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (Placement placement = parse_path(fields[2]); rank(placement) >= rank(best)) best = std::move(placement);
  }
  return best;
}

}  // namespace rbpf::os
