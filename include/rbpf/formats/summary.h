#pragma once

#include <iosfwd>

#include "rbpf/formats/report.h"

namespace rbpf::formats {

inline constexpr size_t file_width = 120;

/// The width of the terminal on standard output, or else `file_width`.
size_t stdout_width();

/// One screen: the application's costliest lines, the split by category and the hottest methods. A report may ask for
/// one full table or for annotated source in its place.
void write_summary(const Report& report, std::ostream& out, size_t width = stdout_width());

inline void write_summary(const profile::Profile& profile, std::ostream& out) { write_summary(Report(profile), out); }

}  // namespace rbpf::formats
