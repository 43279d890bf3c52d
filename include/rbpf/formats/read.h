// Reads and merges pprof files and collapsed stacks, gzipped or not.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

struct Moment {
  int64_t ns = 0;           ///< Unix time, unless...
  bool from_start = false;  ///< ...it counts from the start of the earliest file
};

/// Reads "15m" (that long before `now_ns`), "+10s", "14:30", "2027-01-02 14:30:05" or RFC 3339. Throws UsageError.
Moment parse_moment(const std::string& text, int64_t now_ns);

/// "2027-01-02 14:30:05 UTC", in the local time zone.
std::string format_moment(int64_t unix_ns);

struct ReadOptions {
  /// Samples with no timestamp count as taken in the middle of their file.
  std::optional<Moment> since;
  std::optional<Moment> until;
  /// Files of other modes are passed over.
  std::optional<std::string> mode;
  /// Becomes the default sample type.
  std::optional<std::string> sample_type;
  /// Passes over a file that has been deleted since it was listed, as an agent's oldest are.
  bool skips_deleted = false;
};

/// Replaces each directory with the profiles below it. Throws if it has none, or if a path leads nowhere.
std::vector<std::string> list_profiles(const std::vector<std::string>& paths);

/// "-" is standard input. The duration is the time that the files cover, without gaps or overlaps. An error names the
/// file that caused it.
profile::Profile read_profiles(const std::vector<std::string>& files, const ReadOptions& options = {});

}  // namespace rbpf::formats
