#pragma once

#include <sys/types.h>

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>

#include "rbpf/base/fd.h"

namespace rbpf {

struct Owner {
  uid_t uid;
  gid_t gid;
};

/// Who ran sudo, when this process is root through it.
std::optional<Owner> sudo_user();

/// A place for a result: a file that appears whole or not at all, a device or pipe, or "-" for standard output.
class OutputFile {
 public:
  /// Throws if `path` cannot be written, so that no work is done in vain. Leaves nothing on disk.
  explicit OutputFile(std::string path, mode_t mode = 0666, std::optional<Owner> owner = sudo_user());

  void write(const std::function<void(std::ostream&)>& produce) const;

  const std::string& path() const { return path_; }
  bool is_stdout() const { return path_ == "-"; }

 private:
  std::string path_;
  mode_t mode_;
  std::optional<Owner> owner_;
  std::shared_ptr<const Fd> stream_;  ///< what was checked, whatever the path leads to later
};

}  // namespace rbpf
