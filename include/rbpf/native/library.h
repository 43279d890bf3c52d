// The code that a process has mapped, and what can be said of an address in it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "rbpf/native/binary.h"
#include "rbpf/native/symbols.h"
#include "rbpf/native/weave.h"
#include "rbpf/os/process.h"

namespace rbpf::native {

/// One executable mapping.
struct Library {
  struct Function {
    std::string name;  ///< "libfoo.so+0x1234" where no symbol covers it
    uint64_t start;    ///< in the process; 0 if unknown
    Role role;
  };

  /// With no more than the mapping tells.
  static Library unread(const os::CodeMapping& mapping) { return {mapping, mapping.start - mapping.offset}; }

  Function function_at(uint64_t address) const;
  /// Its file's name, without the directory.
  std::string_view name() const;
  /// Its file's path, even if that has since been deleted.
  std::string_view path() const;

  os::CodeMapping mapping;
  uint64_t bias = 0;
  std::shared_ptr<Binary> binary;  ///< null for generated code, and where the file cannot be read
  std::shared_ptr<const Symbols> symbols;
};

/// Reads each file once for as long as some Library holds it. Safe to call from several threads.
class Loader {
 public:
  /// May block for as long as the process's file system likes.
  Library load(pid_t pid, const os::CodeMapping& mapping);

 private:
  template <typename T>
  using Cache = std::map<os::FileIdentity, std::weak_ptr<T>>;

  template <typename T>
  std::shared_ptr<T> share(Cache<T>& cache, const os::ElfFile& file);

  std::mutex mutex_;
  Cache<Binary> binaries_;
  /// By the file that they are from: two containers may share a library and not its debug file.
  Cache<const Symbols> symbols_;
};

}  // namespace rbpf::native
