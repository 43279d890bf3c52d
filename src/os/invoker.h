#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/base/output_file.h"

namespace rbpf::os {

/// The user who ran `sudo rbpf`, as they were before sudo.
struct Invoker {
  Owner owner;
  std::vector<gid_t> groups;
  std::vector<std::string> environment;
};

std::optional<Invoker> find_invoker();

}  // namespace rbpf::os
