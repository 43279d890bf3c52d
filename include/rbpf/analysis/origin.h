// Whose code a function is, told from its file and its mapping.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "rbpf/profile/profile.h"

namespace rbpf::analysis {

enum class Origin : uint8_t { application, gem, standard_library, c_method, gc, native, kernel, other };

inline constexpr std::array<std::string_view, 8> origin_names = {
    "application", "gem", "standard library", "C method", "GC", "native", "kernel", "other"};

struct Code {
  Origin origin = Origin::other;
  /// Also set for the C methods of well-known extensions.
  std::string gem;
  /// The same on every host and in every release: "app/models/user.rb", "rack/lib/rack/etag.rb". Empty if no file.
  std::string path;
  /// What the time spent here counts as. Empty for code that works for its caller, such as Array#each.
  std::string_view category;
  /// Whether Ruby itself or a library of no gem runs this for the caller.
  bool serves_caller = false;
};

using Origins = profile::Column<profile::FunctionId, Code>;

/// The application is what lies under the fact `app_root`, less vendored gems. Without that fact, it is all Ruby code
/// that is neither a gem nor the standard library.
Origins find_origins(const profile::Profile& profile);

/// The name of the synthetic frame that stands for a run of a gem's frames.
std::string folded_name(std::string_view gem);

inline constexpr std::string_view gc_category = "GC";
inline constexpr std::string_view outside_application = "(outside the application)";

}  // namespace rbpf::analysis
