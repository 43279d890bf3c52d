#pragma once

#include <absl/strings/str_replace.h>

#include <string>

namespace rbpf::formats {

/// Makes printable() text safe between XML or HTML tags. XML forbids the last two characters even when escaped.
inline std::string escape_markup(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\uFFFE", "\uFFFD"}, {"\uFFFF", "\uFFFD"}});
}

}  // namespace rbpf::formats
