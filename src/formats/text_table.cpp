#include "rbpf/formats/text_table.h"

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace rbpf::formats {
namespace {

constexpr size_t gap = 2;
constexpr size_t narrowest_text = 8;
/// One long name must not push all other rows' next column off the screen.
constexpr size_t widest_padding = 72;

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }
size_t length_of(std::string_view text) { return std::ranges::count_if(text, starts_character); }

std::string shortened(std::string_view text, size_t width) {
  if (length_of(text) <= width) return std::string(text);
  size_t start = text.size();
  for (size_t kept = 1; kept < width;) kept += starts_character(text[--start]) ? 1 : 0;
  return fmt::format("…{}", text.substr(start));
}

}  // namespace

std::vector<std::string> TextTable::lines(size_t width) const {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], length_of(row[i]));
  }
  const auto text_widths = widths.begin() + static_cast<ptrdiff_t>(figure_columns);
  while (std::reduce(widths.begin(), widths.end()) + gap * (widths.size() - 1) > width) {
    size_t& widest = *std::max_element(text_widths, widths.end());
    if (widest <= narrowest_text) break;
    widest = std::min(widest - 1, std::max(width, narrowest_text));
  }

  std::vector<std::string> result;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += i < figure_columns ? fmt::format("{:>{}}", row[i], widths[i])
                                 : fmt::format("{:<{}}", shortened(row[i], widths[i]),
                                               width == SIZE_MAX ? std::min(widths[i], widest_padding) : widths[i]);
      line.append(gap, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
    result.push_back(std::move(line));
  }
  return result;
}

}  // namespace rbpf::formats
