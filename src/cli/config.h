// --config: any of a command's options, from a file.
#pragma once

#include <set>

#include "command.h"

namespace rbpf::cli {

struct Setting {
  std::string key;  ///< "section.name" inside a section
  std::vector<std::string> values;
};

/// A TOML file as CLI11 can be trusted to read it: with no comments, and each setting on one line. Throws otherwise.
std::string read_config(const std::string& path);

/// Fills in the options, but for those with a long name in `given`. Throws UsageError for what fits none.
void apply_config(const std::string& path, const std::vector<Setting>& settings, const Command& command,
                  const std::set<std::string>& given);

}  // namespace rbpf::cli
