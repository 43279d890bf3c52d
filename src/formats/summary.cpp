#include "rbpf/formats/summary.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <ostream>

#include "annotation.h"
#include "rbpf/formats/read.h"
#include "rbpf/formats/text_table.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

// With the headings, these fill 24 lines.
constexpr size_t application_rows = 7;
constexpr size_t method_rows = 5;
constexpr size_t category_rows = 3;
constexpr size_t all_rows = SIZE_MAX;

template <typename Item>
std::span<const Item> first(size_t count, const std::vector<Item>& items) {
  return std::span(items).first(std::min(count, items.size()));
}

class Summary {
 public:
  Summary(const Report& report, std::ostream& out, size_t width)
      : report_(report),
        profile_(report.profile),
        out_(out),
        width_(width),
        origins_(find_origins(profile_)),
        total_(profile_.total(profile_.default_column())) {}

  void write() {
    write_heading();
    if (profile_.samples.size() == 0) return;
    if (report_.by) {
      const Grouping grouping = Grouping::named(profile_, origins_, *report_.by);
      print(is_comparison() ? change_table(grouping, *report_.by, all_rows) : table(grouping, *report_.by, all_rows),
            SIZE_MAX);
    }
    if (report_.annotate) write_annotation(report_, origins_, out_);
    if (report_.by || report_.annotate) return;
    is_comparison() ? write_changes() : write_overview();
  }

 private:
  bool is_comparison() const { return report_.comparison != nullptr; }
  /// --app leaves no frame to tell a category by.
  bool has_categories() const { return !(" " + profile_.fact("filters")).ends_with(" --app"); }
  std::string amount(int64_t value) const { return report_.scale.format(report_.scale(value)); }

  std::string amount_heading() const {
    const std::string& type = profile_.metadata.sample_types.back().name;
    return report_.scale.per.empty() ? type : "per " + report_.scale.per;
  }

  void write_heading() {
    out_ << headline(report_) << '\n';
    std::vector<std::string> facts;
    if (profile_.metadata.start_ns != 0) facts.push_back(format_moment(profile_.metadata.start_ns));
    if (const std::string ruby = profile_.fact("ruby_version"); !ruby.empty()) facts.push_back("Ruby " + ruby);
    if (const size_t count = count_processes(); count > 1) facts.push_back(fmt::format("{} processes", count));
    if (const std::string root = profile_.fact("app_root"); !root.empty()) facts.push_back("application in " + root);
    if (const std::string filters = profile_.fact("filters"); !filters.empty()) facts.push_back(filters);
    print_list("", facts);
    print_list("Incomplete: ", losses(profile_.metadata));
    if (is_comparison()) print_list("Incomplete base: ", losses(report_.comparison->base_metadata));
  }

  size_t count_processes() const {
    if (is_comparison()) return 0;
    return std::ranges::count_if(Grouping(profile_, "pid").rows(),
                                 [](const Row& row) { return row.group.name != "(none)"; });
  }

  void write_overview() {
    const Grouping categories(profile_, origins_, By::category);
    write_application_lines(categories);
    if (has_categories()) {
      std::vector<std::string> shares;
      for (const Row& row : categories.rows()) shares.push_back(row.group.name + " " + percent(row.self, total_));
      out_ << '\n';
      print_list("By category: ", shares);
    }
    print(table(Grouping(profile_, origins_, By::method), "hottest methods", method_rows), width_);
  }

  void write_application_lines(const Grouping& categories) {
    const Grouping lines(profile_, origins_, By::application_line);
    std::vector<Row> rows = lines.rows();
    std::erase_if(rows, [](const Row& row) { return row.group.name == outside_application; });
    if (rows.empty()) {
      out_ << "\nNo frame is the application's own. Name its directory with --app-root.\n";
      return;
    }
    TextTable table{
        2, {{"share", amount_heading(), "your lines, with what they call", "", has_categories() ? "mostly" : ""}}};
    for (const Row& row : first(application_rows, rows)) {
      table.rows.push_back({percent(row.self, total_), amount(row.self), row.group.place, row.group.name,
                            has_categories() ? main_category(lines, row.group, categories) : ""});
    }
    print(table, width_);
  }

  std::string main_category(const Grouping& lines, const Group& line, const Grouping& categories) const {
    const auto id = lines.groups().find(line);
    std::map<GroupId, int64_t> amounts;
    for (size_t i = 0; i < profile_.samples.size(); ++i) {
      if (lines.of_sample(i) == id) amounts[categories.of_sample(i)] += profile_.amount(i);
    }
    return categories.groups()[std::ranges::max_element(amounts, {}, [](auto entry) { return entry.second; })->first]
        .name;
  }

  TextTable table(const Grouping& grouping, const std::string& title, size_t limit) const {
    const bool totals = grouping.has_totals();
    TextTable table{totals ? 3U : 2U, {{totals ? "self" : "share", amount_heading(), title, ""}}};
    if (totals) table.rows[0].insert(table.rows[0].begin() + 2, "total");
    const std::vector<Row> rows = grouping.rows();
    for (const Row& row : first(limit, rows)) {
      if (row.self == 0 && limit != all_rows) break;
      std::vector<std::string> cells = {percent(row.self, total_), amount(row.self), row.group.name, row.group.place};
      if (totals) cells.insert(cells.begin() + 2, percent(row.total, total_));
      table.rows.push_back(std::move(cells));
    }
    return table;
  }

  void write_changes() {
    // Lines move between releases, and methods do not.
    print(change_table(Grouping(profile_, origins_, By::application_method), "your methods, with what they call",
                       method_rows),
          width_);
    if (has_categories())
      print(change_table(Grouping(profile_, origins_, By::category), "category", category_rows), width_);
    print(change_table(Grouping(profile_, origins_, By::method), "all methods, by self", method_rows), width_);
  }

  TextTable change_table(const Grouping& grouping, const std::string& title, size_t limit) const {
    const Scale& scale = report_.scale;
    TextTable table{4, {{"change", "", "base", "now", title, ""}}};
    const std::vector<Change> rows = changes(*report_.comparison, grouping);
    for (const auto& [group, base, current] : first(limit, rows)) {
      const std::string ratio = base == 0      ? "new"
                                : current == 0 ? "gone"
                                               : fmt::format("{:+.0f}%", 100 * (current / base - 1));
      table.rows.push_back({(current > base ? "+" : "") + scale.format(current - base), ratio, scale.format(base),
                            scale.format(current), group.name, group.place});
    }
    return table;
  }

  void print(const TextTable& table, size_t width) {
    out_ << '\n';
    for (const std::string& line : table.lines(width)) out_ << line << '\n';
  }

  /// Breaks the line between items only.
  void print_list(std::string line, const std::vector<std::string>& items) {
    if (items.empty()) return;
    line += items.front();
    for (const std::string& item : std::span(items).subspan(1)) {
      const bool fits = line.size() + item.size() + 3 <= width_;
      if (!fits) out_ << std::exchange(line, "") << ",\n";
      line += (fits ? ", " : "  ") + item;
    }
    out_ << line << '\n';
  }

  const Report& report_;
  const Profile& profile_;
  std::ostream& out_;
  size_t width_;
  Origins origins_;
  int64_t total_;
};

}  // namespace

size_t stdout_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : file_width;
}

void write_summary(const Report& report, std::ostream& out, size_t width) { Summary(report, out, width).write(); }

}  // namespace rbpf::formats
