#include "rbpf/base/text.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>

namespace rbpf {

std::string printable(std::string_view bytes) {
  if (std::ranges::all_of(bytes, [](char c) { return c >= ' ' && c <= '~'; })) return std::string(bytes);

  // Every scalar value but the C0 and C1 controls, line separators and the marks that reorder text.
  static const RE2 printable_run(
      R"([ -~\x{A0}-\x{7FF}\x{800}-\x{2027}\x{202F}-\x{2065}\x{206A}-\x{D7FF}\x{E000}-\x{FFFF}\x{10000}-\x{10FFFE}]+)");
  std::string text;
  re2::StringPiece rest(bytes.data(), bytes.size());
  while (!rest.empty()) {
    const char* start = rest.data();
    if (RE2::Consume(&rest, printable_run)) {
      text.append(start, rest.data());
    } else {
      text += fmt::format("\\x{:02X}", static_cast<unsigned char>(*start));
      rest.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace rbpf
