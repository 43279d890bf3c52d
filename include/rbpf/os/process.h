// What /proc says of a process. Pids are those of rbpf's own PID namespace.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rbpf/base/fd.h"

namespace rbpf::os {

/// Throws unless it may be opened. Returns no descriptor if the process is gone.
Fd open_process_file(pid_t pid, std::string_view name, int flags);

/// The process that has this process or thread id. Throws if there is none, or if it has exited.
pid_t live_process_of(pid_t id);

/// A value of /proc/PID/status, such as "PPid". Empty if the process is gone.
std::string status_field(pid_t pid, std::string_view key);

struct Task {
  pid_t id = 0;
  std::string name;
  char state = 0;         ///< as ps shows it: 'R' if it is on a CPU or waits for one
  uint64_t switches = 0;  ///< how often it has left a CPU
  pid_t own_id = 0;       ///< in its own PID namespace
  // Only in state 'R'. It counts as on a CPU if the kernel cannot tell.
  bool is_on_cpu = false;
  uint64_t cpu_ns = 0;  ///< as of the last tick
};

/// Empty if it is gone.
std::optional<Task> read_task(pid_t pid, pid_t tid);
/// The ids of a process's native threads, by the ids that it knows them by itself.
std::map<pid_t, pid_t> tasks_by_own_id(pid_t pid);

/// A process and its descendants, parents first.
std::vector<pid_t> process_tree(pid_t root);

std::vector<std::string> environment_of(pid_t pid);

/// In the process's own mount namespace. Empty if unknown.
std::string working_directory_of(pid_t pid);

struct CodeMapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  std::string path;
  bool is_main_program = false;

  bool is_file() const { return path.starts_with('/'); }
  bool operator==(const CodeMapping&) const = default;
};

/// The executable mappings, in order. One of no file has the kernel's name for it as its path, such as "[vdso]", or
/// none. It includes the inaccessible pages behind it, into which a JIT will grow.
std::vector<CodeMapping> code_mappings_of(pid_t pid);

/// The very file that is mapped, even if its path has gone or lies in another mount namespace. No descriptor if the
/// mapping has gone or is no regular file.
Fd open_mapped_file(pid_t pid, const CodeMapping& mapping);

/// The same for the same file, until it is changed.
using FileIdentity = std::array<uint64_t, 5>;
std::optional<FileIdentity> identity_of(const Fd& file);

/// A regular file by its path in the process's own root, which no link can lead out of. No descriptor otherwise.
Fd open_in_root(pid_t pid, const std::string& path);

/// For a path that an untrusted source names. No descriptor, and errno set, unless it is a regular file with content.
Fd open_regular_file(const std::string& path);

/// A small file's text, at most `limit` bytes of it. Empty if it cannot be read.
std::string read_text(const Fd& file, size_t limit = 1 << 22);
std::string read_text(const char* path);

}  // namespace rbpf::os
