#pragma once

#include <iosfwd>

#include "rbpf/formats/report.h"

namespace rbpf::formats {

/// An SVG flame graph, differential if the report is a comparison.
void write_flamegraph(const Report& report, std::ostream& out);

/// The interactive report: one page that loads nothing else.
void write_html(const Report& report, std::ostream& out);

}  // namespace rbpf::formats
