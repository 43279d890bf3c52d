#include "rbpf/formats/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

namespace rbpf::formats {

using namespace profile;

void write_summary(const Profile& profile, std::ostream& out) {
  std::map<std::string_view, int64_t> self;
  int64_t total = 0;
  int64_t count = 0;
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    total += profile.amount(index);
    count += profile.values(index).front();
    if (sample.stack == StackId::empty) return;
    self[profile.text(profile.function_of(profile.stacks[sample.stack].leaf).name)] += profile.amount(index);
  });
  std::vector<std::pair<std::string_view, int64_t>> rows(self.begin(), self.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second; });
  rows.resize(std::min<size_t>(rows.size(), 10));
  out << fmt::format("{} samples over {}\n", count, format_duration(profile.metadata.duration));
  for (const auto& [name, amount] : rows) {
    out << fmt::format("{:5.1f}%  {}\n", 100.0 * static_cast<double>(amount) / static_cast<double>(total), name);
  }
}

}  // namespace rbpf::formats
