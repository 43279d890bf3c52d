#include "rbpf/probe/requirements.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <filesystem>

#include "rbpf/base/error.h"
#include "rbpf/os/process.h"

namespace rbpf::probe {
namespace {

bool has_capability(int capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

/// Debian and Ubuntu add levels above 2, at which CAP_PERFMON may not be enough.
bool perf_is_restricted() {
  int level = 0;
  return absl::SimpleAtoi(os::read_text("/proc/sys/kernel/perf_event_paranoid"), &level) && level > 2;
}

/// Later kernels charge BPF maps to the cgroup instead.
bool locked_memory_is_limited() {
  utsname system{};
  rlimit limit{};
  return uname(&system) == 0 && std::string_view(system.release).starts_with("5.10.") &&
         getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_max < (64 << 20) && !has_capability(CAP_SYS_RESOURCE);
}

}  // namespace

std::string require_kernel() {
  utsname system{};
  uname(&system);
  std::pair<int, int> version;
  if (sscanf(system.release, "%d.%d", &version.first, &version.second) == 2 && version < std::pair(5, 10)) {
    throw Error(fmt::format("Linux {} is too old", system.release), "rbpf needs 5.10 or later");
  }
  return fmt::format("Linux {} on {}", system.release, system.machine);
}

std::string require_btf() {
  const char* path = "/sys/kernel/btf/vmlinux";
  if (access(path, R_OK) != 0) {
    throw Error(fmt::format("the kernel has no BTF at {}", path),
                "boot one built with CONFIG_DEBUG_INFO_BTF=y, as Debian's and Ubuntu's are, and mount /sys");
  }
  return path;
}

std::string require_own_proc() {
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/self", ignored) != std::to_string(getpid())) {
    throw Error("/proc does not show rbpf's own PID namespace", "mount one that does: mount -t proc proc /proc");
  }
  return "shows this PID namespace";
}

std::string require_privileges() {
  std::vector<std::string> missing;
  if (!has_capability(CAP_BPF) && !has_capability(CAP_SYS_ADMIN)) missing.emplace_back("CAP_BPF");
  if (!has_capability(CAP_PERFMON) && !has_capability(CAP_SYS_ADMIN)) missing.emplace_back("CAP_PERFMON");
  if (missing.empty()) return geteuid() == 0 ? "root" : "CAP_BPF and CAP_PERFMON";
  throw Error(fmt::format("rbpf lacks {}", absl::StrJoin(missing, " and ")), privilege_remedy());
}

std::string privilege_remedy() {
  const std::string_view lock =
      "CAP_SYS_RESOURCE or `ulimit -l unlimited`, as Linux 5.10 counts BPF maps as locked memory";
  if (has_capability(CAP_SYS_ADMIN)) {
    if (locked_memory_is_limited()) return fmt::format("give rbpf {}", lock);
    return "run rbpf outside any user namespace, with no seccomp filter, security module or lockdown that forbids BPF "
           "or perf events";
  }
  return fmt::format("run it with sudo, or give it CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH{}{}",
                     perf_is_restricted() ? ", and CAP_SYS_ADMIN too while kernel.perf_event_paranoid is above 2" : "",
                     locked_memory_is_limited() ? fmt::format(", and {}", lock) : "");
}

}  // namespace rbpf::probe
