#include "rbpf/analysis/comparison.h"

#include <fmt/core.h>

#include <cmath>

#include "rbpf/base/error.h"
#include "rbpf/profile/merge.h"

namespace rbpf::analysis {
namespace {

using namespace profile;

Profile combine(const Profile& base, const Profile& current) {
  Profile both(current.metadata);
  std::vector<ValueType>& types = both.metadata.sample_types;
  types.insert(types.begin(), {"base", types.back().unit});
  // Two releases lie under different roots, and their files must still pair up.
  Metadata roots = current.metadata;
  merge(roots, base.metadata);
  if (roots.facts.contains("app_root")) both.metadata.facts["app_root"] = roots.facts["app_root"];

  for (const bool is_base : {true, false}) {
    const Profile& source = is_base ? base : current;
    Importer importer(source, both);
    std::vector<int64_t> values(types.size());
    for_each_row(source.samples, [&](size_t index, const Sample& sample) {
      if (is_base) {
        values.front() = base.amount(index);
      } else {
        std::ranges::copy(current.values(index), values.begin() + 1);
      }
      both.add({importer.stack(sample.stack), importer.labels(sample.labels)}, values);
    });
  }
  return both;
}

Scale per_second(const Profile& profile) {
  Scale scale = Scale::plain(profile);
  scale.factor = 1 / std::chrono::duration<double>(profile.metadata.duration).count();
  scale.per = "second";
  return scale;
}

Scale share_of_total(const Profile& profile) {
  return {.factor = 100.0 / static_cast<double>(std::max<int64_t>(1, profile.total(profile.default_column()))),
          .unit = "percent"};
}

}  // namespace

Comparison compare(const Profile& base, const Profile& current, const std::optional<RequestCounts>& requests) {
  const ValueType& base_type = base.metadata.sample_types.back();
  const ValueType& current_type = current.metadata.sample_types.back();
  if (base_type != current_type) {
    throw Error(fmt::format("the base measures {}/{} and the other profile {}/{}", base_type.name, base_type.unit,
                            current_type.name, current_type.unit),
                "compare recordings of one mode, or pick a type that both have with --sample-type");
  }
  const bool both_timed = base.metadata.duration.count() > 0 && current.metadata.duration.count() > 0;
  const auto fair_scale = both_timed ? per_second : share_of_total;
  Comparison comparison{combine(base, current),
                        requests ? Scale::per_request(current, requests->current) : fair_scale(current),
                        requests ? Scale::per_request(base, requests->base) : fair_scale(base), base.metadata};
  comparison.base_scale.column = 0;
  comparison.current_scale.column = comparison.both.default_column();
  return comparison;
}

std::vector<Change> changes(const Comparison& comparison, const Grouping& grouping) {
  const auto base = grouping.self(comparison.base_scale.column);
  const auto current = grouping.self(comparison.current_scale.column);
  std::vector<Change> result;
  for_each_row(grouping.groups(), [&](GroupId id, const Group& group) {
    if (base[id] == 0 && current[id] == 0) return;
    result.push_back({group, comparison.base_scale(base[id]), comparison.current_scale(current[id])});
  });
  std::ranges::stable_sort(result, std::greater(), [](const Change& row) { return std::abs(row.current - row.base); });
  return result;
}

}  // namespace rbpf::analysis
