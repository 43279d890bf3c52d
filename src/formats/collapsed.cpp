#include "rbpf/formats/collapsed.h"

#include <absl/strings/str_replace.h>

#include <ostream>

#include "merged_tree.h"
#include "timeline.h"

namespace rbpf::formats {

using namespace profile;

void write_collapsed(const Profile& profile, std::ostream& out) {
  Column<StringId, std::string> names(profile.strings);
  for (const Function& function : profile.functions) {
    std::string& name = names[function.name] = absl::StrReplaceAll(profile.strings[function.name], {{";", "\\x3B"}});
    // These would read back as a comment, or as no frame.
    if (name.starts_with("# ")) name.replace(0, 1, "\\x23");
    if (name.find_first_not_of(' ') == std::string::npos) name = "(unnamed)";
  }
  const auto name_of = [&](uint32_t key) -> const std::string& { return names[StringId{key}]; };
  const MergedTree tree(profile, [&](FrameId frame) { return profile.function_of(frame).name; });
  const std::vector<int64_t> counts = tree.self(weight_column(profile));
  if (counts[0] != 0) out << "(no stack) " << counts[0] << '\n';

  std::string line;
  std::vector<size_t> ends = {0};  // of the line at each depth
  tree.walk(name_of, [&](uint32_t node, size_t depth) {
    if (depth == 0) return true;
    ends.resize(depth);
    line.resize(ends.back());
    line.append(depth > 1 ? ";" : "").append(name_of(tree.key(node)));
    ends.push_back(line.size());
    if (counts[node] != 0) out << line << ' ' << counts[node] << '\n';
    return true;
  });
}

}  // namespace rbpf::formats
