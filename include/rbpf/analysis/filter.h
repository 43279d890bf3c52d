#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "rbpf/analysis/pattern.h"

namespace rbpf::analysis {

struct Filters {
  // These choose samples, and see whole stacks.
  std::map<std::string, std::set<std::string>> where;  ///< each label must have one of its values
  std::optional<Pattern> focus;
  std::optional<Pattern> ignore;

  // These remove frames, and leave the total as it is.
  std::optional<Pattern> hide;
  bool application_only = false;
  bool fold_gems = false;

  /// As they are typed on the command line. Empty if nothing is filtered.
  std::string describe() const;
};

/// The result holds no name of what was removed, and says in the fact `filters` what was done.
profile::Profile filter(const profile::Profile& profile, const Filters& filters);

}  // namespace rbpf::analysis
