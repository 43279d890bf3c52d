#pragma once

#include <string>

#include "rbpf/profile/profile.h"

namespace rbpf::analysis {

/// Turns one sample type's values into the figures that are shown.
struct Scale {
  size_t column = 0;
  double factor = 1;
  std::string unit;  ///< a pprof unit, or "percent"
  std::string per;   ///< "request", "second" or empty

  /// The default sample type as it is.
  static Scale plain(const profile::Profile& profile);
  static Scale per_request(const profile::Profile& profile, double requests);

  double operator()(int64_t amount) const { return static_cast<double>(amount) * factor; }
  /// A scaled figure with its unit: "12.3 ms", "4.10 MiB", "1,234".
  std::string format(double figure) const;
};

/// "1,234,567".
std::string with_commas(int64_t number);

/// "12.3%", and "0.0%" if `whole` is 0.
std::string percent(double part, double whole);
inline std::string percent(int64_t part, int64_t whole) {
  return percent(static_cast<double>(part), static_cast<double>(whole));
}

}  // namespace rbpf::analysis
