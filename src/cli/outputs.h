// What -o and -f ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/base/output_file.h"
#include "rbpf/profile/profile.h"

namespace rbpf::cli {

struct Format;

class Outputs {
 public:
  /// Picks each path's format (by its name, or `format`), and throws at once if one is unknown (UsageError) or cannot
  /// be written (Error).
  Outputs(const std::vector<std::string>& paths, const std::optional<std::string>& format);

  /// Tries every output, and then throws if one failed.
  void write(const profile::Profile& profile) const;

  bool uses_stdout() const;
  std::optional<std::string> first_pprof_path() const;

 private:
  struct Output {
    OutputFile file;
    const Format* format;
  };
  std::vector<Output> outputs_;
};

}  // namespace rbpf::cli
