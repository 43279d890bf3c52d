#pragma once

#include <iosfwd>

#include "rbpf/formats/report.h"

namespace rbpf::formats {

inline constexpr size_t file_width = 120;

/// The width of the terminal that `fd` leads to, or else `file_width`.
size_t terminal_width(int fd);

/// One screen: the costliest endpoints and jobs, the application's lines, the split by category and the hottest
/// methods. A report may ask for one full table or for annotated source in its place.
void write_summary(const Report& report, std::ostream& out, size_t width = file_width);

}  // namespace rbpf::formats
