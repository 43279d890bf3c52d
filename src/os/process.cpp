#include "rbpf/os/process.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <cinttypes>
#include <filesystem>

#include "rbpf/base/error.h"

namespace rbpf::os {
namespace {

std::string link_target(pid_t pid, std::string_view name) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", pid, name), ignored);
}

std::string field_in(const std::string& status, std::string_view key) {
  const std::string label = fmt::format("{}:\t", key);
  for (absl::string_view line : absl::StrSplit(status, '\n')) {
    if (absl::ConsumePrefix(&line, label)) return std::string(line);
  }
  return {};
}

/// The numbers among a directory's names.
std::vector<pid_t> ids_in(const std::string& directory) {
  std::vector<pid_t> ids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    if (pid_t id = 0; absl::SimpleAtoi(entry->path().filename().string(), &id)) ids.push_back(id);
  }
  return ids;
}

// The target chooses what a path leads to, and opening a device or a FIFO could block or have effects.
Fd reopen_if_regular(const Fd& handle, std::optional<uint64_t> inode) {
  struct stat status {};
  struct statfs system {};
  if (fstat(handle.get(), &status) != 0 || fstatfs(handle.get(), &system) != 0) return {};
  errno = S_ISDIR(status.st_mode) ? EISDIR : S_ISREG(status.st_mode) ? ENODATA : ESPIPE;
  // The kernel's own files pass for regular, but a read may use one up or touch hardware. Those of /sys have a size.
  const bool is_kernels = status.st_size == 0 || system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
                          system.f_type == DEBUGFS_MAGIC;
  if (!S_ISREG(status.st_mode) || is_kernels || (inode && status.st_ino != *inode)) return {};
  return Fd(open(fmt::format("/proc/self/fd/{}", handle.get()).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

std::string read_text(const Fd& file, size_t limit) {
  std::string text;
  std::array<char, 8192> buffer;
  for (ssize_t size = 0; text.size() < limit && (size = read(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), size);
  }
  return text;
}

std::string read_text(const char* path) {
  return std::string(absl::StripAsciiWhitespace(read_text(Fd(open(path, O_RDONLY | O_CLOEXEC)))));
}

Fd open_process_file(pid_t pid, std::string_view name, int flags) {
  const std::string path = fmt::format("/proc/{}/{}", pid, name);
  Fd file(open(path.c_str(), flags | O_CLOEXEC));
  if (file || errno == ENOENT || errno == ESRCH) return file;
  throw os_error(fmt::format("cannot open {}", path), errno,
                 errno == EMFILE ? "raise the limit on open files"
                                 : "run rbpf with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH");
}

std::string status_field(pid_t pid, std::string_view key) {
  return field_in(read_text(open_process_file(pid, "status", O_RDONLY)), key);
}

std::optional<Task> read_task(pid_t pid, pid_t tid) {
  const std::string status = read_text(open_process_file(pid, fmt::format("task/{}/status", tid), O_RDONLY));
  const std::string state = field_in(status, "State");
  if (state.empty()) return std::nullopt;
  const auto last_number = [&](std::string_view key) {
    const std::string numbers = field_in(status, key);
    return std::strtoull(numbers.c_str() + (numbers.rfind('\t') + 1), nullptr, 10);
  };
  const auto own_id = static_cast<pid_t>(last_number("NSpid"));
  Task task{tid, field_in(status, "Name"), state[0],
            last_number("voluntary_ctxt_switches") + last_number("nonvoluntary_ctxt_switches"), own_id ? own_id : tid};
  if (task.state != 'R') return task;
  // It is on a CPU if it has come to one more often than it has left one.
  uint64_t arrivals = 0;
  const std::string times = read_text(fmt::format("/proc/{}/task/{}/schedstat", pid, tid).c_str());
  task.is_on_cpu =
      sscanf(times.c_str(), "%" SCNu64 " %*s %" SCNu64, &task.cpu_ns, &arrivals) != 2 || arrivals != task.switches;
  return task;
}

std::map<pid_t, pid_t> tasks_by_own_id(pid_t pid) {
  const bool has_own_ids = status_field(pid, "NSpid").find('\t') != std::string::npos;
  std::map<pid_t, pid_t> tasks;
  for (const pid_t tid : ids_in(fmt::format("/proc/{}/task", pid))) {
    if (!has_own_ids) {
      tasks[tid] = tid;
    } else if (const std::optional<Task> task = read_task(pid, tid)) {
      tasks[task->own_id] = tid;
    }
  }
  return tasks;
}

pid_t live_process_of(pid_t id) {
  pid_t pid = 0;
  if (!absl::SimpleAtoi(status_field(id, "Tgid"), &pid)) {
    throw Error(fmt::format("there is no process {}", id), "find its pid with `pgrep -a ruby`");
  }
  if (status_field(pid, "State").starts_with('Z') && status_field(pid, "Threads") == "1") {
    throw Error(fmt::format("process {} has already exited", pid), "find a live one with `pgrep -a ruby`");
  }
  return pid;
}

std::vector<pid_t> process_tree(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  for (const pid_t pid : ids_in("/proc")) {
    const std::string status = read_text(fmt::format("/proc/{}/status", pid).c_str());
    if (pid_t parent = 0; pid != root && absl::SimpleAtoi(field_in(status, "PPid"), &parent))
      children.emplace(parent, pid);
  }
  std::vector<pid_t> tree{root};
  for (size_t i = 0; i < tree.size(); ++i) {
    for (auto [child, end] = children.equal_range(tree[i]); child != end; ++child) tree.push_back(child->second);
  }
  return tree;
}

std::vector<std::string> environment_of(pid_t pid) {
  return absl::StrSplit(read_text(open_process_file(pid, "environ", O_RDONLY)), '\0', absl::SkipEmpty());
}

std::string working_directory_of(pid_t pid) { return link_target(pid, "cwd"); }

std::vector<CodeMapping> code_mappings_of(pid_t pid) {
  const std::string maps = read_text(open_process_file(pid, "maps", O_RDONLY), 1 << 24);
  // CAP_PERFMON may open the list, so this is where a lack of access shows.
  open_process_file(pid, "exe", O_PATH);
  const std::string program = link_target(pid, "exe");
  std::vector<CodeMapping> mappings;
  for (const absl::string_view line : absl::StrSplit(maps, '\n')) {
    const size_t space = line.find(' ');
    if (space == absl::string_view::npos) continue;
    const absl::string_view permissions = line.substr(space + 1, 3);
    const bool may_be_reserve = permissions == "---" && !mappings.empty() && !mappings.back().is_file();
    if (!absl::EndsWith(permissions, "x") && !may_be_reserve) continue;
    const size_t path = std::min(line.find_first_of("/["), line.size());
    CodeMapping mapping{.path = std::string(line.substr(path))};
    if (sscanf(std::string(line.substr(0, path)).c_str(), "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %" SCNu64,
               &mapping.start, &mapping.end, &mapping.offset, &mapping.inode) != 4) {
      continue;
    }
    const bool continues_last = !mappings.empty() && !mapping.is_file() && mappings.back().path == mapping.path &&
                                mappings.back().end == mapping.start;
    if (continues_last) mappings.back().end = mapping.end;
    if (continues_last || may_be_reserve) continue;
    mapping.is_main_program = mapping.path == program;
    mappings.push_back(std::move(mapping));
  }
  return mappings;
}

Fd open_regular_file(const std::string& path) {
  const Fd handle(open(path.c_str(), O_PATH | O_CLOEXEC));
  return handle ? reopen_if_regular(handle, std::nullopt) : Fd();
}

Fd open_mapped_file(pid_t pid, const CodeMapping& mapping) {
  const std::string link = mapping.is_main_program
                               ? fmt::format("/proc/{}/exe", pid)
                               : fmt::format("/proc/{}/map_files/{:x}-{:x}", pid, mapping.start, mapping.end);
  const Fd handle(open(link.c_str(), O_PATH | O_CLOEXEC));
  if (handle || (errno != EPERM && errno != EACCES)) return reopen_if_regular(handle, std::nullopt);

  // map_files takes a capability of its own, which a file that is still in place does not need.
  Fd file = reopen_if_regular(open_process_file(pid, "root" + mapping.path, O_PATH), mapping.inode);
  if (!file) {
    throw Error(fmt::format("{} is no longer the file that the process mapped", mapping.path),
                "run rbpf with sudo, or give it CAP_CHECKPOINT_RESTORE");
  }
  return file;
}

std::optional<FileIdentity> identity_of(const Fd& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size),
                      static_cast<uint64_t>(status.st_ctim.tv_sec), static_cast<uint64_t>(status.st_ctim.tv_nsec)};
}

Fd open_in_root(pid_t pid, const std::string& path) {
  const Fd root = open_process_file(pid, "root", O_PATH);
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  const Fd handle(static_cast<int>(syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how)));
  return reopen_if_regular(handle, std::nullopt);
}

}  // namespace rbpf::os
