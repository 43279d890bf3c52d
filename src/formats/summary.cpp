#include "rbpf/formats/summary.h"

#include <absl/strings/str_cat.h>
#include <fmt/core.h>
#include <sys/ioctl.h>

#include <ostream>

#include "annotation.h"
#include "rbpf/formats/read.h"
#include "rbpf/formats/text_table.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

/// With the shell's prompt, 24.
constexpr size_t screen_lines = 23;
// The most rows of each table. They get fewer when they do not fit together.
constexpr size_t label_rows = 6;
constexpr size_t application_rows = 7;
constexpr size_t method_rows = 5;
constexpr size_t category_rows = 3;
constexpr size_t all_rows = SIZE_MAX;

template <typename Item>
std::span<const Item> first(size_t count, const std::vector<Item>& items) {
  return std::span(items).first(std::min(count, items.size()));
}

/// Lines and tables, in order. The tables lose rows until all fit on a screen.
class Screen {
 public:
  explicit Screen(size_t width) : width_(width) {}

  void add(std::string line) { parts_.push_back({std::move(line)}); }
  /// After an empty line.
  void add(TextTable table) { parts_.push_back({"", std::move(table)}); }

  /// Breaks the line between items only.
  void add_list(std::string line, const std::vector<std::string>& items) {
    if (items.empty()) return;
    line += items.front();
    for (const std::string& item : std::span(items).subspan(1)) {
      const bool fits = line.size() + item.size() + 3 <= width_;
      if (!fits) add(std::exchange(line, "") + ",");
      line += (fits ? ", " : "  ") + item;
    }
    add(std::move(line));
  }

  void fit() {
    const auto rows = [](const Part& part) { return part.table.rows.size(); };
    size_t height = 0;
    for (const Part& part : parts_) height += 1 + rows(part);
    for (; height > screen_lines; --height) {
      // Of equals the last, since what comes first says most.
      TextTable& longest = std::ranges::max_element(parts_.rbegin(), parts_.rend(), {}, rows)->table;
      if (longest.rows.size() <= 2) return;
      longest.rows.pop_back();
    }
  }

  void write(std::ostream& out, size_t table_width) const {
    for (const auto& [line, table] : parts_) {
      out << line << '\n';
      if (table.rows.empty()) continue;
      for (const std::string& row : table.lines(table_width)) out << row << '\n';
    }
  }

 private:
  struct Part {
    std::string line;
    TextTable table;
  };
  size_t width_;
  std::vector<Part> parts_;
};

class Summary {
 public:
  Summary(const Report& report, size_t width)
      : report_(report),
        profile_(report.profile),
        wording_(wording_of(profile_.metadata)),
        width_(width),
        screen_(width),
        origins_(find_origins(profile_)),
        total_(profile_.total(profile_.default_column())) {}

  void write(std::ostream& out) {
    add_heading();
    if (profile_.samples.size() == 0) return screen_.write(out, width_);
    if (!report_.by && !report_.annotate) {
      is_comparison() ? add_changes() : add_overview();
      screen_.fit();
      return screen_.write(out, width_);
    }
    if (report_.by) {
      const Grouping grouping = Grouping::named(profile_, origins_, *report_.by);
      screen_.add(is_comparison() ? change_table(grouping, *report_.by, all_rows)
                                  : table(grouping, *report_.by, all_rows));
    }
    screen_.write(out, SIZE_MAX);
    if (report_.annotate) write_annotation(report_, origins_, out);
  }

 private:
  using Cells = std::vector<std::string>;

  bool is_comparison() const { return report_.comparison != nullptr; }
  bool has_states() const { return wording_.label == "state"; }
  /// --app leaves no frame to tell a category by.
  bool has_categories() const { return !(" " + profile_.fact("filters")).ends_with(" --app"); }

  void add_heading() {
    screen_.add(headline(report_));
    std::vector<std::string> facts;
    if (profile_.metadata.start_ns != 0) facts.push_back(format_moment(profile_.metadata.start_ns));
    if (const std::string ruby = profile_.fact("ruby_version"); !ruby.empty()) facts.push_back("Ruby " + ruby);
    if (const size_t count = count_processes(); count > 1) facts.push_back(fmt::format("{} processes", count));
    if (const std::string root = profile_.fact("app_root"); !root.empty()) facts.push_back("application in " + root);
    if (const std::string filters = profile_.fact("filters"); !filters.empty()) facts.push_back(filters);
    screen_.add_list("", facts);
    screen_.add_list("Incomplete: ", losses(profile_.metadata));
    if (is_comparison()) screen_.add_list("Incomplete base: ", losses(report_.comparison->base_metadata));
    for (const std::string& note : notes(profile_.metadata)) screen_.add(note);
  }

  size_t count_processes() const { return is_comparison() ? 0 : Grouping(profile_, "pid").named_rows().size(); }

  /// The labels that get a table, with its title.
  std::vector<std::pair<Grouping, std::string>> leading_labels() const {
    std::vector<std::pair<Grouping, std::string>> found;
    const auto has = [&](const char* key) { return Grouping(profile_, key).groups().size() > 1; };
    if (const bool endpoints = has("endpoint"), jobs = has("job"); endpoints || jobs) {
      found.emplace_back(Grouping(profile_, std::array<std::string, 2>{"endpoint", "job"}),
                         fmt::format("{}{}{}{}", endpoints ? "endpoints" : "", endpoints && jobs ? " and " : "",
                                     jobs ? "jobs" : "", wording_.mode == "gvl" ? " that held the GVL" : ""));
    }
    if (const std::string label(wording_.label); !label.empty() && !has_states() && has(label.c_str())) {
      found.emplace_back(Grouping(profile_, label), label);
    }
    return found;
  }

  void add_overview() {
    const Grouping lines(profile_, origins_, By::application_line);
    const Grouping categories(profile_, origins_, By::category);
    const Grouping states(profile_, "state");
    for (const auto& [grouping, title] : leading_labels()) add_labels(grouping, title, lines, states);
    add_application_lines(lines, categories, states);

    if (has_states() || has_categories() || wording_.mode == "gvl") screen_.add("");
    if (has_states()) add_shares("By state: ", states.rows());
    if (wording_.mode == "gvl") add_shares("Held by thread: ", first(4, Grouping(profile_, "thread").named_rows()));
    if (has_categories()) add_shares("By category: ", categories.rows());
    if (has_states()) add_advice_on_states(states);
    if (profile_.fact("mode") == "cpu" && wording_.type == "cpu") add_advice_on_waiting();
    add_advice_on_roots(categories);

    // Nearly every exception's leaf is Kernel#raise.
    const By leaves = wording_.mode == "exceptions" ? By::line : By::method;
    const Grouping methods(profile_, origins_, leaves);
    add_advice_on_symbols(methods);
    screen_.add(table(methods, std::string(wording_.methods), method_rows));
  }

  void add_shares(const std::string& title, std::span<const Row> rows) {
    std::vector<std::string> shares;
    for (const Row& row : rows) {
      if (row.self >= total_ / 2000) shares.push_back(row.group.name + " " + percent(row.self, total_));
    }
    screen_.add_list(title, shares);
  }

  void add_advice_on_states(const Grouping& states) {
    for (const Row& row : states.rows()) {
      if (row.self < total_ / 10) return;
      if (row.group.name == "gvl") return screen_.add("Threads waited for the GVL; --mode gvl shows who held it");
      if (row.group.name == "runnable")
        return screen_.add("Threads waited for a CPU: the machine is overloaded, or their cgroup is throttled");
    }
  }

  void add_advice_on_waiting() {
    const int64_t duration = profile_.metadata.duration.count();
    if (!profile_.fact("filters").empty() || duration < 1'000'000'000) return;
    const std::vector<Row> threads = Grouping(profile_, "tid").named_rows();
    if (threads.empty() || threads.front().self >= duration / 2) return;
    screen_.add(fmt::format("No thread ran for more than {} of the time; --mode wall shows the waiting",
                            percent(threads.front().self, duration)));
  }

  /// Such code is charged to the application's last line before it, which may be innocent.
  void add_advice_on_roots(const Grouping& categories) {
    const auto is_outside = [](const Code& code) { return code.category == "other"; };
    if (std::ranges::none_of(origins_, is_outside)) return;
    Origins widened = origins_;
    for_each_row(profile_.functions, [&](FunctionId id, const Function&) {
      if (is_outside(widened[id])) widened[id].origin = Origin::application;
    });
    const auto line = Grouping(profile_, widened, By::application_line).largest_within(categories, {"other"});
    if (!line || line->self <= total_ / 10) return;
    screen_.add(fmt::format("{} is in {}, outside the application; see report's --app-root",
                            percent(line->self, total_), line->group.place));
  }

  void add_advice_on_symbols(const Grouping& methods) {
    if (std::ranges::none_of(origins_, [](const Code& code) { return code.origin == Origin::native; })) return;
    const std::vector<Row> rows = methods.rows();
    for (const Row& row : first(method_rows, rows)) {
      if (row.group.origin != Origin::native || row.group.name.find("+0x") == std::string::npos) continue;
      return screen_.add(fmt::format("{} is stripped; with its debug symbols installed, a recording has all its names",
                                     row.group.place));
    }
  }

  /// An empty table, whose first columns are those of `figures`.
  TextTable start_table(const std::string& share, const Cells& texts) const {
    Cells heading = {share, report_.scale.per.empty() ? std::string(wording_.column) : "per " + report_.scale.per};
    if (counts_calls(profile_.metadata)) heading.emplace_back("calls");
    const size_t figure_columns = heading.size();
    heading.insert(heading.end(), texts.begin(), texts.end());
    return {figure_columns, {heading}};
  }

  Cells figures(const Row& row, const Cells& texts) const {
    const Scale& scale = report_.scale;
    Cells cells = {percent(row.self, total_), scale.format(scale(row.self))};
    if (counts_calls(profile_.metadata)) cells.push_back(Scale{.factor = scale.factor}.format(scale(row.count)));
    cells.insert(cells.end(), texts.begin(), texts.end());
    return cells;
  }

  static std::string mostly(const Grouping& parts, const Grouping& grouping, const Row& row) {
    const std::optional<Row> part = parts.largest_within(grouping, row.group, /*counts_none=*/true);
    return part ? part->group.name : "";
  }

  void add_labels(const Grouping& grouping, const std::string& title, const Grouping& lines, const Grouping& states) {
    Cells heading = {title, "your top line in it"};
    if (has_states()) heading.emplace_back("mostly");
    TextTable table = start_table("share", heading);
    const std::vector<Row> rows = grouping.named_rows();
    for (const Row& row : first(label_rows, rows)) {
      const std::optional<Row> line = lines.largest_within(grouping, row.group);
      Cells texts = {row.group.name,
                     line ? fmt::format("{} ({})", line->group.place, percent(line->self, row.self)) : ""};
      if (has_states()) texts.push_back(mostly(states, grouping, row));
      table.rows.push_back(figures(row, texts));
    }
    const size_t line_column = table.figure_columns + 1;
    if (std::ranges::all_of(std::span(table.rows).subspan(1), [&](auto& cells) { return cells[line_column].empty(); }))
      table.rows[0][line_column].clear();
    screen_.add(std::move(table));
  }

  void add_application_lines(const Grouping& lines, const Grouping& categories, const Grouping& states) {
    const std::vector<Row> rows = lines.named_rows();
    if (rows.empty()) {
      screen_.add("");
      screen_.add("No frame is the application's own. If some should be, name its directory with --app-root.");
      return;
    }
    TextTable table = start_table(
        "share", {wording_.mode == "gvl" ? "your lines that held the GVL" : "your lines, with what they call", "",
                  has_categories() || has_states() ? "mostly" : ""});
    for (const Row& row : first(application_rows, rows)) {
      const std::string state = has_states() ? mostly(states, lines, row) : "";
      const std::string category = has_categories() ? mostly(categories, lines, row) : "";
      const char* comma = state.empty() || category.empty() ? "" : ", ";
      table.rows.push_back(figures(row, {row.group.place, row.group.name, absl::StrCat(state, comma, category)}));
    }
    screen_.add(std::move(table));
  }

  TextTable table(const Grouping& grouping, const std::string& title, size_t limit) const {
    const bool totals = grouping.has_totals();
    TextTable table = totals ? start_table("self", {"total", title, ""}) : start_table("share", {title, ""});
    table.figure_columns += totals ? 1 : 0;
    const std::vector<Row> rows = grouping.rows();
    for (const Row& row : first(limit, rows)) {
      if (row.self == 0 && limit != all_rows) break;
      const auto& [name, place, origin] = row.group;
      table.rows.push_back(figures(row, totals ? Cells{percent(row.total, total_), name, place} : Cells{name, place}));
    }
    return table;
  }

  void add_changes() {
    for (const auto& [grouping, title] : leading_labels()) screen_.add(change_table(grouping, title, method_rows));
    // Lines move between releases, and methods do not.
    screen_.add(change_table(Grouping(profile_, origins_, By::application_method), "your methods, with what they call",
                             method_rows));
    if (has_states()) {
      screen_.add(change_table(Grouping(profile_, "state"), "state", category_rows));
    } else if (has_categories()) {
      screen_.add(change_table(Grouping(profile_, origins_, By::category), "category", category_rows));
    }
    screen_.add(change_table(Grouping(profile_, origins_, By::method), "all methods, by self", method_rows));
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

  const Report& report_;
  const Profile& profile_;
  Wording wording_;
  size_t width_;
  Screen screen_;
  Origins origins_;
  int64_t total_;
};

}  // namespace

size_t terminal_width(int fd) {
  winsize size{};
  return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : file_width;
}

void write_summary(const Report& report, std::ostream& out, size_t width) { Summary(report, width).write(out); }

}  // namespace rbpf::formats
