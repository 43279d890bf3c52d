#include "rbpf/tui/dashboard.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include "rbpf/analysis/scale.h"
#include "rbpf/base/error.h"
#include "rbpf/formats/report.h"
#include "rbpf/formats/text_table.h"
#include "rbpf/profile/merge.h"

namespace rbpf::tui {
namespace {

using namespace analysis;
using namespace profile;

struct View {
  char key;
  std::string_view name;
  std::string_view title;
  By by;
  std::string_view label;  ///< used in place of `by` if not empty
};

constexpr View views[] = {
    {'m', "method", "method", By::method},
    {'l', "line", "line", By::line},
    {'a', "app", "your lines, with what they call", By::application_line},
    {'g', "gem", "gem", By::gem},
    {'c', "category", "category", By::category},
    {'p', "pid", "process (Enter shows one alone)", {}, "pid"},
    {'t', "thread", "thread (Enter shows one alone)", {}, "tid"},
};

}  // namespace

Dashboard::Dashboard(std::string_view view) : view_(std::ranges::find(views, view, &View::name) - views) {
  if (view_ == std::size(views)) {
    throw UsageError(fmt::format("there is no view '{}'", view),
                     "choose method, line, app, gem, category, pid or thread");
  }
}

void Dashboard::add(const Profile& window) {
  if (!so_far_)
    so_far_.emplace(Metadata{window.metadata.sample_types, window.metadata.period_type, window.metadata.period});
  merge(*so_far_, window);
  if (paused_) return;
  tally_.metadata = so_far_->metadata;
  scope_.where.empty() ? count(window) : count(filter(window, scope_));
}

void Dashboard::reset() {
  so_far_.reset();
  recount();
}

void Dashboard::count(const Profile& profile) {
  const View& view = views[view_];
  const Origins origins = find_origins(profile);
  const Grouping grouping =
      view.label.empty() ? Grouping(profile, origins, view.by) : Grouping(profile, std::string(view.label));
  tally_.has_totals = grouping.has_totals();
  for (const Row& row : grouping.rows()) {
    Row& sum = tally_.rows[row.group];
    sum = {row.group, sum.self + row.self, sum.total + row.total};
    tally_.total += row.self;
  }
  for (const Row& row : Grouping(profile, origins, By::category).rows()) {
    if (row.group.name == gc_category) tally_.gc += row.self;
  }
}

void Dashboard::recount() {
  tally_ = {};
  selected_ = 0;
  if (!so_far_) return;
  tally_.metadata = so_far_->metadata;
  scope_.where.empty() ? count(*so_far_) : count(filter(*so_far_, scope_));
}

void Dashboard::narrow_to_selected() {
  const std::string label(views[view_].label);
  const auto rows = sorted_rows();
  if (label.empty() || selected_ >= rows.size()) return;
  const Group& group = rows[selected_]->group;
  scope_.where = {{label, {group.name}}};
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
      if (const View* view = std::ranges::find(views, key, &View::key); view != std::end(views)) {
        view_ = view - views;
        recount();
      }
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
  std::vector<std::string> lines = {fmt::format("{}, GC {}{}",
                                                formats::describe_total(metadata, tally_.total, std::nullopt),
                                                percent(tally_.gc, tally_.total), paused_ ? "  PAUSED" : "")};
  if (!scope_.where.empty()) lines.push_back(fmt::format("Only {} (Esc shows all)", scope_name_));
  if (const auto losses = formats::losses(metadata); !losses.empty())
    lines.push_back("Incomplete: " + absl::StrJoin(losses, ", "));
  return lines;
}

Page Dashboard::page(size_t width, size_t height) {
  Page page{heading()};
  if (tally_.metadata.sample_types.empty()) return page;
  if (tally_.rows.empty()) {
    page.heading.emplace_back("No samples: the processes are idle.");
    return page;
  }
  page_rows_ = std::max(height, page.heading.size() + 2) - page.heading.size() - 1;
  first_shown_ = std::clamp(first_shown_, selected_ - std::min(selected_, page_rows_ - 1), selected_);

  const ValueType& type = tally_.metadata.sample_types.back();
  const Scale scale{.unit = type.unit};
  const bool totals = tally_.has_totals;
  formats::TextTable table{3,
                           {{!totals     ? "share"
                             : by_total_ ? "self"
                                         : "*self",
                             type.name,
                             !totals     ? ""
                             : by_total_ ? "*total"
                                         : "total",
                             std::string(views[view_].title), ""}}};
  const auto rows = sorted_rows();
  for (size_t i = first_shown_; i < std::min(rows.size(), first_shown_ + page_rows_); ++i) {
    const auto& [group, self, total] = *rows[i];
    table.rows.push_back({percent(self, tally_.total), scale.format(scale(self)),
                          totals ? percent(total, tally_.total) : "", group.name, group.place});
  }
  page.table = table.lines(width);
  page.selected = selected_ - first_shown_ + 1;
  return page;
}

}  // namespace rbpf::tui
