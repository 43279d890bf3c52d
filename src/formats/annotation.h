#pragma once

#include <iosfwd>

#include "rbpf/formats/report.h"

namespace rbpf::formats {

struct Source {
  std::vector<std::string> lines;  ///< printable, and empty if the file cannot be read
  std::string warning;             ///< why there are none, or why they may be the wrong ones
};

Source read_source(const Report& report, const profile::Function& function, const analysis::Code& code);

/// The source of the methods that `report.annotate` picks, with each line's cost. Throws if it picks none.
void write_annotation(const Report& report, const analysis::Origins& origins, std::ostream& out);

}  // namespace rbpf::formats
