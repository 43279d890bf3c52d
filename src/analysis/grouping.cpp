#include "rbpf/analysis/grouping.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <set>

#include "rbpf/base/error.h"
#include "rbpf/profile/tree.h"

namespace rbpf::analysis {
namespace {

using namespace profile;

std::string in_parentheses(Origin origin) { return fmt::format("({})", origin_names[index_of(origin)]); }

/// Empty for a frame that counts for its caller.
std::optional<Group> group_of(const std::string& name, int32_t line, const Code& code, By by) {
  const bool has_no_source = code.path.empty() && code.origin == Origin::c_method;
  const bool is_application = code.origin == Origin::application;
  const bool is_machine_code = code.origin == Origin::native || code.origin == Origin::kernel;
  const auto method = [&] { return Group{name, code.path, is_machine_code ? code.origin : Origin::other}; };
  const auto method_line = [&] { return line > 0 ? Group{name, fmt::format("{}:{}", code.path, line)} : method(); };
  switch (by) {
    case By::method:
      return method();
    case By::line:
      if (!has_no_source) return method_line();
      break;
    case By::source_line:
      if (!has_no_source) return Group{code.path.empty() ? name : code.path, std::to_string(line)};
      break;
    case By::file:
      if (!has_no_source) return Group{code.path.empty() ? name : code.path};
      break;
    case By::gem:
      if (!code.serves_caller) return Group{code.gem.empty() ? in_parentheses(code.origin) : code.gem};
      break;
    case By::category:
      if (!code.category.empty()) return Group{std::string(code.category)};
      break;
    case By::application_line:
      if (is_application) return method_line();
      break;
    case By::application_method:
      if (is_application) return method();
      break;
  }
  return std::nullopt;
}

std::string_view name_of_rest(By by) {
  if (by == By::application_line || by == By::application_method) return outside_application;
  return by == By::category ? "other" : "(other)";
}

}  // namespace

Grouping::Grouping(const Profile& profile, const Origins& origins, By by)
    : profile_(profile), of_frame_(profile.frames), has_totals_(by <= By::gem) {
  groups_.intern({std::string(name_of_rest(by))});
  Column<FrameId, bool> decides(profile.frames);
  for_each_row(profile.frames, [&](FrameId id, const Frame& frame) {
    const std::string& name = profile.strings[profile.functions[frame.function].name];
    if (const auto group = group_of(name, frame.line, origins[frame.function], by)) {
      of_frame_[id] = groups_.intern(*group);
      decides[id] = true;
    }
  });
  Column<StackId, GroupId> of_stack(profile.stacks);
  profile.for_each_stack([&](StackId id, const Stack& stack) {
    of_stack[id] = decides[stack.leaf] ? of_frame_[stack.leaf] : of_stack[stack.caller];
  });
  of_sample_.reserve(profile.samples.size());
  for (const Sample& sample : profile.samples) of_sample_.push_back(of_stack[sample.stack]);
}

Grouping::Grouping(const Profile& profile, std::span<const std::string> labels)
    : profile_(profile), of_frame_(profile.frames) {
  groups_.intern({"(none)"});
  Column<LabelSetId, GroupId> of_labels(profile.label_sets);
  for_each_row(profile.label_sets, [&](LabelSetId id, const LabelSet&) {
    for (const std::string& label : labels) {
      Group group{profile.label(id, label)};
      if (group.name.empty()) continue;
      if (const std::string pid = label == "tid" ? profile.label(id, "pid") : ""; !pid.empty()) {
        group.place = fmt::format("{} in pid {}", profile.label(id, "thread"), pid);
      }
      of_labels[id] = groups_.intern(group);
      break;
    }
  });
  for (const Sample& sample : profile.samples) of_sample_.push_back(of_labels[sample.labels]);
}

Grouping Grouping::named(const Profile& profile, const Origins& origins, const std::string& key) {
  static const std::map<std::string, By> by_name = {
      {"method", By::method}, {"line", By::line}, {"file", By::file}, {"gem", By::gem}, {"category", By::category}};
  if (by_name.contains(key)) return {profile, origins, by_name.at(key)};
  require_label(profile, key);
  return {profile, key};
}

Grouping::Amounts Grouping::self(size_t column) const {
  Amounts amounts(groups_);
  for (size_t i = 0; i < of_sample_.size(); ++i) amounts[of_sample_[i]] += profile_.values(i)[column];
  return amounts;
}

Grouping::Amounts Grouping::total(size_t column) const {
  Amounts selves = self(column);
  if (!has_totals_) return selves;
  // A group's total is what the walk passes between entering its outermost frame and leaving it.
  const auto of_stack = profile_.self_amounts(column);
  Amounts amounts(groups_);
  Column<GroupId, uint32_t> open(groups_);
  int64_t passed = 0;
  Tree(profile_).walk(
      [&](StackId id) {
        const GroupId group = of_frame_[profile_.stacks[id].leaf];
        if (open[group]++ == 0) amounts[group] -= passed;
        passed += of_stack[id];
      },
      [&](StackId id) {
        const GroupId group = of_frame_[profile_.stacks[id].leaf];
        if (--open[group] == 0) amounts[group] += passed;
      });
  amounts[GroupId::none] = selves[GroupId::none];
  return amounts;
}

std::vector<Row> Grouping::rows() const {
  const Amounts selves = self(profile_.default_column());
  const Amounts totals = total(profile_.default_column());
  const Amounts counts = self(0);
  std::vector<Row> rows;
  for_each_row(groups_, [&](GroupId id, const Group& group) {
    if (totals[id] != 0) rows.push_back({group, selves[id], totals[id], counts[id]});
  });
  std::ranges::sort(rows, [](const Row& a, const Row& b) {
    return std::tie(b.self, b.total, a.group) < std::tie(a.self, a.total, b.group);
  });
  return rows;
}

std::vector<Row> Grouping::named_rows() const {
  std::vector<Row> named = rows();
  std::erase_if(named, [&](const Row& row) { return row.group == groups_[GroupId::none]; });
  return named;
}

std::optional<Row> Grouping::largest_within(const Grouping& other, const Group& group, bool counts_none) const {
  const auto outer = other.groups_.find(group);
  std::map<GroupId, int64_t> amounts;
  for (size_t i = 0; i < of_sample_.size(); ++i) {
    if (other.of_sample_[i] == outer && (counts_none || of_sample_[i] != GroupId::none))
      amounts[of_sample_[i]] += profile_.amount(i);
  }
  if (amounts.empty()) return std::nullopt;
  const auto [id, amount] = *std::ranges::max_element(amounts, {}, [](auto entry) { return entry.second; });
  return Row{groups_[id], amount};
}

void require_label(const Profile& profile, const std::string& key) {
  std::set<std::string> keys;
  for (const LabelSet& labels : profile.label_sets) {
    for (const Label& label : labels) keys.insert(profile.strings[label.key]);
  }
  if (keys.contains(key) || profile.samples.size() == 0) return;
  throw UsageError(fmt::format("no sample has the label '{}'", key),
                   keys.empty() ? "this profile has no labels at all" : "the labels are " + absl::StrJoin(keys, ", "));
}

}  // namespace rbpf::analysis
