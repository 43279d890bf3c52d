#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <variant>

#include "rbpf/base/error.h"
#include "rbpf/os/process.h"
#include "rbpf/ruby/vm.h"

namespace rbpf::ruby {

/// Whether the file is worth examining.
bool may_be_ruby(const os::CodeMapping& mapping);

/// For a process in whose tree nothing was found.
Error not_ruby(pid_t pid);

/// Finds the CRuby in a process. Each binary is examined once. Safe to call from several threads.
class Finder {
 public:
  struct NotRuby {};
  struct Booting {
    std::shared_ptr<const Image> image;
  };
  using Result = std::variant<NotRuby, Booting, Vm>;

  explicit Finder(std::optional<Layout> custom_layout) : custom_layout_(std::move(custom_layout)) {}

  /// Throws if the process cannot be read, or runs a Ruby that cannot be profiled.
  Result find(pid_t pid);

 private:
  struct Binary {
    std::shared_ptr<const Image> image;  ///< null if it is no Ruby
    std::vector<os::ElfFile::Segment> segments;
    std::optional<Unsupported> refusal;
  };

  Binary examine(Fd file);

  const std::optional<Layout> custom_layout_;
  std::mutex mutex_;
  std::map<os::FileIdentity, Binary> binaries_;
};

}  // namespace rbpf::ruby
