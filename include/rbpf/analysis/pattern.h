#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "rbpf/profile/profile.h"

namespace re2 {
class RE2;
}

namespace rbpf::analysis {

/// A user's regular expression, which picks the functions that have a match in their name or file.
class Pattern {
 public:
  /// Throws UsageError unless `expression` is valid.
  explicit Pattern(const std::string& expression);

  bool matches(const profile::Profile& profile, const profile::Function& function) const;
  const std::string& text() const;

 private:
  std::shared_ptr<const re2::RE2> expression_;
};

}  // namespace rbpf::analysis
