#include <absl/time/time.h>
#include <fmt/core.h>

#include "rbpf/base/error.h"
#include "rbpf/formats/read.h"

namespace rbpf::formats {

Moment parse_moment(const std::string& text, int64_t now_ns) {
  if (text.starts_with('+')) return {text == "+0" || text == "+0s" ? 0 : parse_duration(text.substr(1)).count(), true};
  if (text.find_first_of(":-", 1) == std::string::npos) return {now_ns - parse_duration(text).count()};

  const absl::TimeZone zone = absl::LocalTimeZone();
  const std::string today = absl::FormatTime("%Y-%m-%d ", absl::FromUnixNanos(now_ns), zone);
  for (const std::string& full : {text, today + text}) {
    for (const char* format : {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S", "%Y-%m-%d%ET%H:%M",
                               "%Y-%m-%d %H:%M:%E*S %Ez", "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d %H:%M", "%E4Y-%m-%d"}) {
      absl::Time time;
      if (absl::ParseTime(format, full, zone, &time, nullptr)) return {absl::ToUnixNanos(time)};
    }
  }
  throw UsageError(fmt::format("'{}' is not a time", text),
                   "give 15m (ago), +10s (into the recording), 14:30 (today) or 2027-01-02T14:30:00Z");
}

std::string format_moment(int64_t unix_ns) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S %Z", absl::FromUnixNanos(unix_ns), absl::LocalTimeZone());
}

}  // namespace rbpf::formats
