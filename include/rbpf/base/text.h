// Names and paths are arbitrary bytes that a target or a user chose.
#pragma once

#include <string>
#include <string_view>

namespace rbpf {

/// Valid UTF-8 with no control characters. Other bytes become \xNN, so names that differ still do.
std::string printable(std::string_view bytes);

}  // namespace rbpf
