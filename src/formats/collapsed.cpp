#include "rbpf/formats/collapsed.h"

#include <map>
#include <ostream>

namespace rbpf::formats {

using namespace profile;

void write_collapsed(const Profile& profile, std::ostream& out) {
  std::map<std::string, int64_t> counts;
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    std::string line;
    for (StackId id = sample.stack; id != StackId::empty; id = profile.stacks[id].caller) {
      line.insert(0, line.empty() ? "" : ";")
          .insert(0, profile.text(profile.function_of(profile.stacks[id].leaf).name));
    }
    counts[line] += profile.values(index).front();
  });
  for (const auto& [line, count] : counts) out << line << ' ' << count << '\n';
}

}  // namespace rbpf::formats
