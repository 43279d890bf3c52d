#include "rbpf/tui/dashboard.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include "rbpf/analysis/idle.h"
#include "rbpf/analysis/scale.h"
#include "rbpf/base/error.h"
#include "rbpf/formats/report.h"
#include "rbpf/formats/text_table.h"
#include "rbpf/profile/merge.h"

namespace rbpf::tui {
namespace {

using namespace analysis;
using namespace profile;

constexpr const char* narrows = " (Enter shows one alone)";

}  // namespace

Dashboard::Dashboard(std::string_view view, const std::vector<std::string>& labels, bool shows_idle)
    : views_{{'m', "method", "method", By::method},
             {'l', "line", "line", By::line},
             {'a', "app", "your lines, with what they call", By::application_line},
             {'g', "gem", "gem", By::gem},
             {'c', "category", "category", By::category},
             {'p', "pid", "process", {}, "pid"},
             {'t', "thread", "thread", {}, "tid"},
             {'e', "endpoint", "endpoint", {}, "endpoint"},
             {'j', "job", "job", {}, "job"}},
      shows_idle_(shows_idle) {
  for (const std::string& label : labels) views_.push_back({'b', label, label, {}, label});
  view_ = std::ranges::find(views_, view, &View::name) - views_.begin();
  if (view_ == views_.size()) {
    const auto name = [](std::string* text, const View& each) { *text += each.name; };
    throw UsageError(fmt::format("there is no view '{}'", view), "choose one of " + absl::StrJoin(views_, ", ", name));
  }
}

void Dashboard::add(Profile window) {
  Metadata known{.facts = {{"app_root", app_root_}}};
  merge(known, window.metadata);
  const bool has_new_root = std::exchange(app_root_, known.facts["app_root"]) != known.facts["app_root"];
  if (!app_root_.empty()) window.metadata.facts["app_root"] = app_root_;

  if (!so_far_)
    so_far_.emplace(Metadata{window.metadata.sample_types, window.metadata.period_type, window.metadata.period});
  merge(*so_far_, window);
  if (paused_) return;
  if (has_new_root) return recount();
  tally_.metadata = so_far_->metadata;
  count(window);
}

void Dashboard::reset() {
  so_far_.reset();
  recount();
}

void Dashboard::count(const Profile& whole) {
  const std::optional<Profile> busy = shows_idle_ ? std::nullopt : without_idle(whole);
  if (busy) tally_.idle += whole.total(whole.default_column()) - busy->total(whole.default_column());
  tally_.metadata.facts[idle_fact] = std::to_string(tally_.idle);
  const Profile& shown = busy ? *busy : whole;
  scope_.where.empty() ? count_shown(shown) : count_shown(filter(shown, scope_));
}

void Dashboard::count_shown(const Profile& profile) {
  const View& view = views_[view_];
  const Origins origins = find_origins(profile);
  const Grouping grouping = view.label.empty() ? Grouping(profile, origins, view.by) : Grouping(profile, view.label);
  tally_.has_totals = grouping.has_totals();
  for (const Row& row : grouping.rows()) {
    Row& sum = tally_.rows[row.group];
    sum = {row.group, sum.self + row.self, sum.total + row.total, sum.count + row.count};
    tally_.total += row.self;
    tally_.count += row.count;
  }
  for (const Row& row : Grouping(profile, origins, By::category).rows()) {
    if (row.group.name == gc_category) tally_.gc += row.self;
  }
  if (formats::wording_of(profile.metadata).label != "state") return;
  for (const Row& row : Grouping(profile, "state").rows()) tally_.states[row.group.name] += row.self;
}

void Dashboard::recount() {
  tally_ = {};
  selected_ = 0;
  if (!so_far_) return;
  tally_.metadata = so_far_->metadata;
  count(*so_far_);
}

/// Views that share a key take turns.
void Dashboard::show_next(int key) {
  for (size_t step = 1; step <= views_.size(); ++step) {
    const size_t next = (view_ + step) % views_.size();
    if (views_[next].key != key) continue;
    view_ = next;
    return recount();
  }
}

void Dashboard::narrow_to_selected() {
  const std::string& label = views_[view_].label;
  const auto rows = sorted_rows();
  if (label.empty() || selected_ >= rows.size()) return;
  const Group& group = rows[selected_]->group;
  scope_.where = {{label, {group.name == "(none)" ? "" : group.name}}};
  scope_name_ = fmt::format("{} {}{}", label, group.name, group.place.empty() ? "" : ", " + group.place);
  view_ = 0;
  recount();
}

void Dashboard::press(int key) {
  switch (key) {
    case 's':
      by_total_ = !by_total_;
      return;
    case ' ':
      paused_ = !paused_;
      if (!paused_) recount();
      return;
    case 'i':
      shows_idle_ = !shows_idle_;
      return recount();
    case 'r':
      return reset();
    case key_enter:
      return narrow_to_selected();
    case key_escape:
      scope_ = {};
      return recount();
    case key_up:
    case key_page_up:
      selected_ -= std::min(selected_, key == key_up ? 1 : page_rows_);
      return;
    case key_down:
    case key_page_down:
      selected_ = std::min(selected_ + (key == key_down ? 1 : page_rows_), std::max<size_t>(tally_.rows.size(), 1) - 1);
      return;
    default:
      show_next(key);
  }
}

std::vector<const Row*> Dashboard::sorted_rows() const {
  std::vector<const Row*> rows;
  rows.reserve(tally_.rows.size());
  for (const auto& [group, row] : tally_.rows) rows.push_back(&row);
  std::ranges::stable_sort(rows, std::greater(), [&](const Row* row) {
    return by_total_ ? std::pair(row->total, row->self) : std::pair(row->self, row->total);
  });
  return rows;
}

std::vector<std::string> Dashboard::heading() const {
  const Metadata& metadata = tally_.metadata;
  if (metadata.sample_types.empty()) return {"Waiting for samples"};
  const bool has_calls = formats::counts_calls(metadata);
  std::vector<std::string> lines = {
      formats::describe_total(metadata, tally_.total, has_calls ? std::optional(tally_.count) : std::nullopt)};
  if (metadata.sample_types.back().unit == "nanoseconds" && !has_calls)
    lines[0] += ", GC " + percent(tally_.gc, tally_.total);
  if (paused_) lines[0] += "  PAUSED";
  const auto share = [&](std::string* text, const auto& state) {
    *text += state.first + " " + percent(state.second, tally_.total);
  };
  if (!tally_.states.empty()) lines.push_back("By state: " + absl::StrJoin(tally_.states, ", ", share));
  for (const std::string& note : formats::notes(metadata, "i or --idle")) lines.push_back(note);
  if (!scope_.where.empty()) lines.push_back(fmt::format("Only {} (Esc shows all)", scope_name_));
  if (const auto losses = formats::losses(metadata); !losses.empty())
    lines.push_back("Incomplete: " + absl::StrJoin(losses, ", "));
  return lines;
}

Page Dashboard::page(size_t width, size_t height) {
  Page page{heading()};
  if (tally_.metadata.sample_types.empty()) return page;
  if (tally_.rows.empty()) {
    page.heading.emplace_back(tally_.metadata.sample_types.back().name == "cpu" || tally_.idle > 0
                                  ? "No samples: the processes are idle."
                                  : "No samples yet.");
    return page;
  }
  page_rows_ = std::max(height, page.heading.size() + 2) - page.heading.size() - 1;
  first_shown_ = std::clamp(first_shown_, selected_ - std::min(selected_, page_rows_ - 1), selected_);

  const View& view = views_[view_];
  const Scale scale{.unit = tally_.metadata.sample_types.back().unit};
  const bool totals = tally_.has_totals;
  const bool has_calls = formats::counts_calls(tally_.metadata);
  formats::TextTable table{has_calls ? 4U : 3U};
  const auto add_row = [&](std::vector<std::string> cells, const std::string& calls) {
    if (has_calls) cells.insert(cells.begin() + 2, calls);
    table.rows.push_back(std::move(cells));
  };
  const auto sorted = [&](const std::string& name) { return by_total_ == (name == "total") ? "*" + name : name; };
  add_row({totals ? sorted("self") : "share", std::string(formats::wording_of(tally_.metadata).column),
           totals ? sorted("total") : "", view.title + (view.label.empty() ? "" : narrows), ""},
          "calls");
  const auto rows = sorted_rows();
  for (size_t i = first_shown_; i < std::min(rows.size(), first_shown_ + page_rows_); ++i) {
    const auto& [group, self, total, count] = *rows[i];
    add_row({percent(self, tally_.total), scale.format(scale(self)), totals ? percent(total, tally_.total) : "",
             group.name, group.place},
            with_commas(count));
    page.origins.push_back(group.origin);
  }
  page.table = table.lines(width);
  page.selected = selected_ - first_shown_ + 1;
  return page;
}

}  // namespace rbpf::tui
