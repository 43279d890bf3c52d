// What -o and -f ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/base/output_file.h"
#include "rbpf/formats/report.h"

namespace rbpf::cli {

struct Format;

/// For the help of -o and -f.
std::string format_names();
std::string format_suffixes();

inline constexpr const char* idle_help = "Also show the threads that only wait for work (wall and syscalls modes)";

/// "rbpf-PID-TIMESTAMP.pb.gz".
std::string default_profile_path(pid_t pid);

class Outputs {
 public:
  /// Picks each path's format (by its name, or `format`), and throws at once if one is unknown (UsageError) or cannot
  /// be written (Error).
  Outputs(const std::vector<std::string>& paths, const std::optional<std::string>& format);

  /// Tries every output, and then throws if one failed. The formats that people read show `report`. Those that are
  /// data for other tools hold `whole`, which still has the idle threads.
  void write(const formats::Report& report, const profile::Profile& whole) const;

  /// Throws UsageError, naming `option`, unless some output has one of these formats.
  void require_any(std::string_view option, std::initializer_list<std::string_view> names) const;
  /// The same, unless all have.
  void require_all(std::string_view option, std::initializer_list<std::string_view> names) const;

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
