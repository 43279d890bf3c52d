// Which Rubies are discovered, and what they are called.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace re2 {
class RE2;
}

namespace rbpf::targets {

using Expression = std::shared_ptr<const re2::RE2>;

/// Throws UsageError unless `text` is a regular expression.
Expression parse_expression(const std::string& text);

/// Names the service of each process that has a match in one of its traits.
struct ServiceRule {
  /// Reads "TRAIT:EXPRESSION=NAME". Throws UsageError.
  static ServiceRule parse(const std::string& text);

  std::string trait;
  Expression expression;
  std::string name;  ///< may hold \1 and the like
};

struct Scope {
  static constexpr size_t max_cgroups = 16;

  std::vector<std::string> cgroups;  ///< directories; none for the whole host
  std::vector<ServiceRule> rules;
  // These match a whole service name.
  std::vector<Expression> included;  ///< none for all
  std::vector<Expression> excluded;
  std::map<std::string, std::string> labels;  ///< the same for every process
};

}  // namespace rbpf::targets
