#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace rbpf {

using Duration = std::chrono::nanoseconds;
using Clock = std::chrono::steady_clock;

/// Reads "30" (seconds), "2.5s", "500ms", "5m" or "1h". Throws UsageError unless it is positive and at most ten years.
Duration parse_duration(std::string_view text);

/// Three significant digits or so: "850 µs", "12.3 ms", "4.56 s", "2.5 h".
std::string format_duration(Duration duration);

}  // namespace rbpf
