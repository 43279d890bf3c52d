#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <cmath>
#include <ostream>

#include "markup.h"
#include "merged_tree.h"
#include "palette.h"
#include "rbpf/formats/graphs.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

constexpr std::string_view zoom_script =
#include "flamegraph_script.inc"
    ;

constexpr size_t row_height = 17;
constexpr size_t heading_height = 70;
/// A share of the whole width. A narrower frame could not be seen.
constexpr double narrowest_frame = 0.0002;

std::string colour(Tint tint, double lightness) {
  return fmt::format("hsl({},{}%,{:.0f}%)", tint.hue, tint.saturation, lightness);
}

/// From -1, for all gone, to 1, for all new.
std::string colour_of_change(double change) {
  return colour({change > 0 ? 4 : 215, change == 0 ? 0 : 85}, 92 - 28 * std::abs(change));
}

class FlameGraph {
 public:
  explicit FlameGraph(const Report& report)
      : report_(report),
        profile_(report.profile),
        origins_(find_origins(profile_)),
        methods_(profile_, origins_, By::method),
        method_origins_(methods_.groups(), Origin::other),
        tree_(profile_, [&](FrameId frame) { return methods_.of_frame(frame); }),
        current_(tree_.total(report.scale.column)) {
    for_each_row(profile_.frames, [&](FrameId id, const Frame& frame) {
      method_origins_[methods_.of_frame(id)] = origins_[frame.function].origin;
    });
    if (report.comparison != nullptr) base_ = tree_.total(report.comparison->base_scale.column);
  }

  void write(std::ostream& out) const {
    std::string frames;
    std::vector<double> next_left = {0};  // at each depth
    size_t rows = 1;
    tree_.walk([&](uint32_t key) -> const Group& { return methods_.groups()[GroupId{key}]; },
               [&](uint32_t node, size_t depth) {
                 const double width = node == 0 ? 1 : weight(node) / weight(0);
                 const double left = std::exchange(next_left[depth], next_left[depth] + width);
                 if (!(width >= narrowest_frame)) return false;
                 next_left.resize(depth + 1);
                 next_left.push_back(left);
                 rows = std::max(rows, depth + 1);
                 frames += frame(node, left, width, depth);
                 return true;
               });
    std::vector<std::string> heading = losses(profile_.metadata);
    heading.insert(heading.begin(), headline(report_));
    if (const std::string filters = profile_.fact("filters"); !filters.empty()) heading.push_back(filters);
    for (const std::string& note : notes(profile_.metadata)) heading.push_back(note);
    out << fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="6" y="22" font-size="15">{}</text>
{}<g id="frames" cursor="pointer">
{}</g>
<script><![CDATA[
{}]]></script>
</svg>
)",
                       heading_height + rows * row_height, escape_markup(absl::StrJoin(heading, "; ")), legend(),
                       frames, zoom_script);
  }

 private:
  double current(uint32_t node) const { return report_.scale(current_[node]); }
  double base(uint32_t node) const { return base_.empty() ? 0 : report_.comparison->base_scale(base_[node]); }
  /// In a comparison both sides give width, or what is gone would not be seen.
  double weight(uint32_t node) const { return current(node) + base(node); }

  std::string legend() const {
    std::string text;
    size_t left = 6;
    const auto add = [&](std::string_view name, const std::string& fill) {
      text += fmt::format(R"(<rect x="{}" y="39" width="12" height="12" fill="{}"/><text x="{}" y="49">{}</text>)"
                          "\n",
                          left, fill, left + 16, name);
      left += 34 + 7 * name.size();
    };
    if (base_.empty()) {
      for (size_t i = 0; i < origin_names.size(); ++i) add(origin_names[i], colour(origin_tints[i], 74));
    } else {
      add("costs more than in the base", colour_of_change(1));
      add("costs less", colour_of_change(-1));
      add("the same (a width is the mean of both profiles)", colour_of_change(0));
    }
    return text;
  }

  /// Each frame is an <svg> of its own, which clips its text at any zoom.
  std::string frame(uint32_t node, double left, double width, size_t depth) const {
    const GroupId id{node == 0 ? 0 : tree_.key(node)};
    const Group method = node == 0 ? Group{"all"} : methods_.groups()[id];
    const Scale& scale = report_.scale;
    const std::string cost =
        base_.empty() ? fmt::format("{}, {}", scale.format(current(node)), percent(width, 1))
                      : fmt::format("{} in the base, {} now", scale.format(base(node)), scale.format(current(node)));
    const std::string fill =
        base_.empty() || weight(node) == 0
            ? colour(origin_tints[index_of(method_origins_[id])], 71 + static_cast<double>(index_of(id) % 7))
            : colour_of_change((current(node) - base(node)) / std::max(current(node), base(node)));
    return fmt::format(R"(<svg x="{0:.4f}%" y="{1}" width="{2:.4f}%" height="{3}"><title>{4} ({5}){6}</title>)"
                       R"(<rect width="100%" height="100%" fill="{7}" stroke="white" stroke-width="0.5"/>)"
                       R"(<text x="4" y="12">{4}</text></svg>)"
                       "\n",
                       100 * left, heading_height + depth * row_height, 100 * width, row_height - 1,
                       escape_markup(method.name), cost,
                       method.place.empty() ? "" : "&#10;" + escape_markup(method.place), fill);
  }

  const Report& report_;
  const Profile& profile_;
  Origins origins_;
  Grouping methods_;
  Column<GroupId, Origin> method_origins_;
  MergedTree tree_;
  std::vector<int64_t> current_;
  std::vector<int64_t> base_;  ///< empty unless comparing
};

}  // namespace

void write_flamegraph(const Report& report, std::ostream& out) { FlameGraph(report).write(out); }

}  // namespace rbpf::formats
