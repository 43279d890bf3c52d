#include "rbpf/analysis/scale.h"

#include <fmt/core.h>

#include <cmath>

namespace rbpf::analysis {

Scale Scale::plain(const profile::Profile& profile) {
  return {profile.default_column(), 1, profile.metadata.sample_types.back().unit};
}

Scale Scale::per_request(const profile::Profile& profile, double requests) {
  return {profile.default_column(), 1 / requests, profile.metadata.sample_types.back().unit, "request"};
}

std::string Scale::format(double figure) const {
  if (figure == 0) return "0";
  if (unit == "nanoseconds") return format_duration(Duration(std::llround(figure)));
  if (unit == "percent") return fmt::format("{:.1f}%", figure);
  if (unit == "bytes") {
    const int power = std::clamp(std::ilogb(figure) / 10, 0, 4);
    return fmt::format("{:.{}f} {}", std::ldexp(figure, -10 * power), power == 0 ? 0 : 1,
                       std::array{"B", "KiB", "MiB", "GiB", "TiB"}[power]);
  }
  return factor == 1 || std::abs(figure) >= 100 ? with_commas(std::llround(figure)) : fmt::format("{:.3g}", figure);
}

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  const size_t first_digit = number < 0 ? 1 : 0;
  for (size_t end = text.size(); end > first_digit + 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string percent(double part, double whole) { return fmt::format("{:.1f}%", whole == 0 ? 0 : 100 * part / whole); }

}  // namespace rbpf::analysis
