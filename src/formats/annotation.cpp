#include "annotation.h"

#include <absl/strings/str_replace.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <fstream>
#include <set>

#include "rbpf/base/error.h"
#include "rbpf/base/text.h"
#include "rbpf/formats/text_table.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

constexpr off_t max_source_bytes = 16 << 20;
constexpr int64_t context_lines = 2;

struct File {
  FunctionId function;  ///< any one in it
  std::map<int64_t, Row> costs;
  std::set<int64_t> first_lines;
  int64_t weight = 0;
};

/// The lines worth showing: those with a cost, with their neighbours, and those that start a method.
std::set<int64_t> lines_to_show(const File& file, const Source& source) {
  std::set<int64_t> shown = file.first_lines;
  for (const auto& [line, cost] : file.costs) {
    shown.insert(line);
    if (line == 0) continue;
    const int64_t last = std::min(line + context_lines, std::ssize(source.lines));
    for (int64_t near = std::max<int64_t>(1, line - context_lines); near <= last; ++near) shown.insert(near);
  }
  return shown;
}

void write_file(const Report& report, const File& file, const Code& code, std::ostream& out) {
  const Source source = read_source(report, report.profile.functions[file.function], code);
  out << '\n' << code.path << (source.warning.empty() ? "" : " (" + source.warning + ")") << '\n';
  const int64_t whole = report.profile.total(report.scale.column);
  const auto amount = [&](int64_t value) { return value == 0 ? "" : report.scale.format(report.scale(value)); };
  TextTable table{4, {{"share", "total", "self", "line", ""}}};
  int64_t previous = 0;
  for (const int64_t line : lines_to_show(file, source)) {
    if (previous != 0 && line > previous + 1 && !source.lines.empty()) table.rows.push_back({"", "", "", "...", ""});
    previous = line;
    const Row cost = file.costs.contains(line) ? file.costs.at(line) : Row{};
    const bool has_text = line > 0 && line <= std::ssize(source.lines);
    table.rows.push_back({cost.total == 0 ? "" : percent(cost.total, whole), amount(cost.total), amount(cost.self),
                          line == 0 ? "?" : std::to_string(line), has_text ? source.lines[line - 1] : cost.group.name});
  }
  for (const std::string& line : table.lines()) out << line << '\n';
}

}  // namespace

Source read_source(const Report& report, const Function& function, const Code& code) {
  const bool moved = report.source_root && code.origin == Origin::application;
  const std::string path = moved ? *report.source_root + "/" + code.path : report.profile.strings[function.file];
  struct stat status {};
  const bool is_source =
      stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= max_source_bytes;
  std::ifstream file;
  if (is_source) file.open(path);
  if (!file.is_open()) return {{}, printable(fmt::format("cannot read {}; see --source-root", path))};

  Source source;
  // The size is a bound too: files under /proc say 0, and some never end.
  std::string line;
  for (off_t done = 0; done < status.st_size && std::getline(file, line); done += std::ssize(line) + 1) {
    source.lines.push_back(printable(absl::StrReplaceAll(line, {{"\t", "  "}, {"\r", ""}, {"\xEF\xBB\xBF", ""}})));
  }
  const Metadata& metadata = report.profile.metadata;
  const auto recorded = std::chrono::ceil<std::chrono::seconds>(Duration(metadata.start_ns) + metadata.duration);
  if (metadata.start_ns != 0 && status.st_mtime > recorded.count()) source.warning = "written since the recording";
  return source;
}

void write_annotation(const Report& report, const Origins& origins, std::ostream& out) {
  const Profile& profile = report.profile;
  const Grouping lines(profile, origins, By::source_line);
  const auto self = lines.self(report.scale.column);
  const auto total = lines.total(report.scale.column);
  std::map<std::string, File> by_path;
  for_each_row(profile.frames, [&](FrameId id, const Frame& frame) {
    const Function& function = profile.functions[frame.function];
    const GroupId line = lines.of_frame(id);
    const std::string& path = origins[frame.function].path;
    if (path.empty() || total[line] == 0 || !report.annotate || !report.annotate->matches(profile, function)) return;
    File& file = by_path[path];
    file.function = frame.function;
    file.costs[frame.line] = {{profile.strings[function.name]}, self[line], total[line]};
    file.weight = std::max(file.weight, total[line]);
    if (function.first_line > 0) file.first_lines.insert(function.first_line);
  });
  if (by_path.empty()) {
    throw Error("--annotate matches no sampled method that has a source file", "see the names with --by method");
  }
  std::vector<const File*> files;
  files.reserve(by_path.size());
  for (const auto& [path, file] : by_path) files.push_back(&file);
  std::ranges::stable_sort(files, std::greater(), &File::weight);
  for (const File* file : files) write_file(report, *file, origins[file->function], out);
}

}  // namespace rbpf::formats
