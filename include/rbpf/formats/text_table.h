#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rbpf::formats {

/// Columns of figures, aligned to the right, and then columns of text. The first row is the heading.
struct TextTable {
  size_t figure_columns = 0;
  std::vector<std::vector<std::string>> rows;

  /// One line a row. Text that does not fit in `width` loses its start, which says least about a method or a path.
  std::vector<std::string> lines(size_t width = SIZE_MAX) const;
};

}  // namespace rbpf::formats
