#pragma once

#include <array>

#include "rbpf/analysis/origin.h"

namespace rbpf::formats {

struct Tint {
  int hue;
  int saturation;
};

/// By Origin. Only the application's colour is strong, so that its few frames stand out among the framework's.
inline constexpr std::array<Tint, analysis::origin_names.size()> origin_tints = {
    {{36, 100}, {210, 48}, {268, 40}, {150, 36}, {0, 75}, {65, 38}, {325, 40}, {0, 0}}};

}  // namespace rbpf::formats
