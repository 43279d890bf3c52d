#include "rbpf/analysis/pattern.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include "rbpf/base/error.h"

namespace rbpf::analysis {

Pattern::Pattern(const std::string& expression) : expression_(std::make_shared<RE2>(expression, RE2::Quiet)) {
  if (!expression_->ok()) {
    throw UsageError(fmt::format("'{}' is not a regular expression ({})", expression, expression_->error()),
                     "put a backslash before each ( ) [ ] + * ? that stands for itself");
  }
}

bool Pattern::matches(const profile::Profile& profile, const profile::Function& function) const {
  return RE2::PartialMatch(profile.strings[function.name], *expression_) ||
         RE2::PartialMatch(profile.strings[function.file], *expression_);
}

const std::string& Pattern::text() const { return expression_->pattern(); }

}  // namespace rbpf::analysis
