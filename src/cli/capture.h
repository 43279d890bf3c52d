// The options of every command that samples.
#pragma once

#include <sys/types.h>

#include "command.h"
#include "rbpf/base/error.h"
#include "rbpf/base/output_file.h"
#include "rbpf/session/session.h"

namespace rbpf::cli {

struct CaptureArguments {
  std::vector<Option> options();

  /// Checks and converts them, and applies --quiet. Throws UsageError.
  session::Options parse(double default_rate = 99) const;
  /// As given, or else as the other options imply.
  std::string mode_or_default() const;
  /// Throws if --stats names a file that cannot be written.
  std::optional<OutputFile> stats_file() const;

  std::optional<std::string> rate, mode, names, max_depth, layout, stats;
  std::vector<std::string> tags, syscalls;
  bool no_subprocesses = false;
  bool timeline = false;
  bool native = false;
  bool quiet = false;
};

/// The processes that values of -p name. A thread's id stands for its process.
std::vector<pid_t> parse_pids(const std::vector<std::string>& values);

bool is_number(std::string_view word);
/// For a number that stands without -p.
UsageError bare_pid(std::string_view word);

void write_stats(const OutputFile& file, const session::Stats& stats);

}  // namespace rbpf::cli
