// What the formats of other viewers share: samples by thread, and their weights.
#pragma once

#include <string>
#include <vector>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

struct Thread {
  std::string pid;
  std::string tid;
  std::string name;
  std::vector<uint32_t> samples;  ///< in order of time

  std::string title() const;
};

/// The busiest first. There is always one, since viewers refuse a file with none.
std::vector<Thread> split_by_thread(const profile::Profile& profile);

/// The column for viewers that expect counts: `samples` if every sample stands for the same time, else the default.
size_t weight_column(const profile::Profile& profile);

}  // namespace rbpf::formats
