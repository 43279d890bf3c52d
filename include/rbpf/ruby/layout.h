// A Ruby version is a row of data: layouts/X.Y.json, made by scripts/generate-layout.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rbpf/walk/layout.h"

namespace rbpf::ruby {

/// Where a class keeps its name and a singleton class its object.
enum class ClassNames { table, shapes, fields };

// Named as in walk_layout. Only user space reads these.
// clang-format off
#define RBPF_LAYOUT_FIELDS(X) \
  X(vm_main_thread) X(vm_lock) X(thread_name_after_anchor) X(major_count_before_count) X(fiber_prev_before_status) \
  X(first_line_is_fixnum) X(body_lines) X(body_line_count) X(body_line_index) X(line_entry_size) \
  X(entry_defined_class) X(body_local_count) \
  X(thread_native) X(native_pthread) X(has_mn_threads) \
  X(pool_count) X(pool_allocated) X(objspace_allocated) X(page_freelist) \
  X(cache_after_stderr) X(cache_is_pointer) X(cache_page) X(cache_stride)
// clang-format on

struct Layout {
  std::string version;  ///< "3.4"
  walk_layout walk{};
  bool has_thread_local_ec = false;
  std::string thread_name_anchor;
#define RBPF_DECLARE(name) int name = 0;
  RBPF_LAYOUT_FIELDS(RBPF_DECLARE)
#undef RBPF_DECLARE

  ClassNames class_names = ClassNames::table;
  int extension_variables = 0;                                                  // table, shapes
  int shape_size = 0, shape_name = 0, shape_next_index = 0, shape_parent = 0;   // shapes
  int extension_path = 0, extension_attached = 0, extension_permanent_bit = 0;  // fields
};

/// `origin` names the text in errors.
Layout parse_layout(std::string_view json, std::string_view origin);
Layout read_layout(const std::string& path);

/// Oldest first.
const std::vector<Layout>& built_in_layouts();

}  // namespace rbpf::ruby
