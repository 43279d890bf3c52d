// The field numbers of pprof's profile.proto that rbpf uses.
#pragma once

#include <cstdint>
#include <string_view>

namespace rbpf::formats::pprof {

enum class Top : uint32_t {
  sample_type = 1,
  sample = 2,
  mapping = 3,
  location = 4,
  function = 5,
  string_table = 6,
  time_nanos = 9,
  duration_nanos = 10,
  period_type = 11,
  period = 12,
  comment = 13,
  default_sample_type = 14,
};
enum class ValueTypeField : uint32_t { type = 1, unit = 2 };
enum class SampleField : uint32_t { location_id = 1, value = 2, label = 3 };
enum class LabelField : uint32_t { key = 1, str = 2, num = 3 };
enum class MappingField : uint32_t {
  id = 1,
  start = 2,
  limit = 3,
  offset = 4,
  filename = 5,
  build_id = 6,
  has_functions = 7,
  has_filenames = 8,
  has_line_numbers = 9
};
enum class LocationField : uint32_t { id = 1, mapping_id = 2, address = 3, line = 4 };
enum class LineField : uint32_t { function_id = 1, line = 2 };
enum class FunctionField : uint32_t { id = 1, name = 2, system_name = 3, filename = 4, start_line = 5 };

inline constexpr std::string_view timestamp_label = "timestamp_ns";
inline constexpr std::string_view fact_prefix = "rbpf.";

}  // namespace rbpf::formats::pprof
