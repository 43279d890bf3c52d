// The kernel's records tell the time in nanoseconds of Clock.
#pragma once

#include <cstdint>

#include "rbpf/base/duration.h"

namespace rbpf {

inline uint64_t now_ns() { return Duration(Clock::now().time_since_epoch()).count(); }
inline Clock::time_point time_at(uint64_t ns) { return Clock::time_point(Duration(ns)); }

}  // namespace rbpf
