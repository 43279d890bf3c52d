// The rules for a frame's name, as pure text.
#pragma once

#include <string>
#include <string_view>

namespace rbpf::ruby {

enum class NameStyle {
  backtrace,  ///< as Ruby 3.4's backtraces
  stackprof,  ///< as rb_profile_frame_full_label
};

/// Ruby 3.4's name for code with this iseq label, in a method whose owner gives `prefix`: "Foo#", "Foo." or nothing.
std::string backtrace_name(std::string_view label, std::string_view prefix);

/// Drops what differs between processes that run the same code: addresses, and a Rails template method's suffix.
std::string stable_name(std::string name);

}  // namespace rbpf::ruby
