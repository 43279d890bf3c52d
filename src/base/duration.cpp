#include "rbpf/base/duration.h"

#include <absl/strings/ascii.h>
#include <absl/time/time.h>
#include <fmt/core.h>

#include <cmath>

#include "rbpf/base/error.h"

namespace rbpf {

Duration parse_duration(std::string_view text) {
  const bool bare_number = !text.empty() && absl::ascii_isdigit(text.back());
  absl::Duration duration;
  // A bare number after a unit ("1m30") is more likely a slip than 90 seconds.
  const bool mixed = bare_number && text.find_first_not_of("0123456789.") != std::string_view::npos;
  if (mixed || !absl::ParseDuration(std::string(text) + (bare_number ? "s" : ""), &duration) ||
      duration < absl::Nanoseconds(1) || duration > absl::Hours(24 * 3653)) {
    throw UsageError(fmt::format("'{}' is not a usable duration", text),
                     "give a positive time such as 30, 2.5s, 500ms, 5m or 1h");
  }
  return absl::ToChronoNanoseconds(duration);
}

std::string format_duration(Duration duration) {
  struct Unit {
    double from, size;
    const char* name;
  };
  static constexpr Unit units[] = {
      {7200e9, 3600e9, "h"}, {600e9, 60e9, "min"}, {1e9, 1e9, "s"}, {1e6, 1e6, "ms"}, {1e3, 1e3, "µs"}};
  const auto nanoseconds = static_cast<double>(duration.count());
  for (const Unit& unit : units) {
    if (std::abs(nanoseconds) < unit.from) continue;
    const double value = nanoseconds / unit.size;
    const int decimals = std::abs(value) < 10 ? 2 : std::abs(value) < 100 ? 1 : 0;
    return fmt::format("{:.{}f} {}", value, decimals, unit.name);
  }
  return fmt::format("{} ns", duration.count());
}

}  // namespace rbpf
