// JSON is written as it goes: a large profile's document would not fit in memory as a tree.
#pragma once

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <functional>
#include <ostream>
#include <string>

namespace rbpf::formats::json {

/// `text` must be printable(). The result is safe inside an HTML script element too.
inline std::string quoted(std::string_view text) {
  return '"' + absl::StrReplaceAll(std::string(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"<", "\\u003c"}}) + '"';
}

/// An array of `encode(item)` for each item.
template <typename Range, typename Encode>
std::string array(const Range& items, Encode encode) {
  std::string text = "[";
  for (const auto& item : items) {
    fmt::format_to(std::back_inserter(text), "{}{}", text.size() > 1 ? "," : "", std::invoke(encode, item));
  }
  return text + ']';
}

}  // namespace rbpf::formats::json
