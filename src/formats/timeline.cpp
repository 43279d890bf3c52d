#include "timeline.h"

#include <absl/numeric/int128.h>

#include <algorithm>
#include <numeric>

namespace rbpf::formats {

using namespace profile;

std::string Thread::title() const {
  if (pid.empty()) return name;
  return name + " (pid " + pid + (tid.empty() ? "" : ", tid " + tid) + ")";
}

std::vector<Thread> split_by_thread(const Profile& profile) {
  // rbspy calls the tid `thread_id`.
  std::map<std::array<std::string, 2>, std::pair<int64_t, Thread>> by_id;
  Column<LabelSetId, std::pair<int64_t, Thread>*> of_labels(profile.label_sets);
  Column<LabelSetId, bool> is_blocked(profile.label_sets);
  for_each_row(profile.label_sets,
               [&](LabelSetId id, const LabelSet&) { is_blocked[id] = profile.label(id, "state") == "blocked"; });
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    auto*& entry = of_labels[sample.labels];
    if (entry == nullptr) {
      const auto label = [&](std::string_view key) { return profile.label(sample.labels, key); };
      const std::string tid = label("tid").empty() ? label("thread_id") : label("tid");
      entry = &by_id[{label("pid"), tid.empty() ? label("thread") : tid}];
      entry->second.pid = label("pid");
      entry->second.tid = tid;
      if (entry->second.name.empty()) entry->second.name = "thread";
      if (!label("thread").empty()) entry->second.name = label("thread");
    }
    if (!is_blocked[sample.labels]) entry->first += profile.amount(index);
    entry->second.samples.push_back(static_cast<uint32_t>(index));
  });

  std::multimap<int64_t, Thread, std::greater<>> by_amount;
  for (auto& [id, entry] : by_id) by_amount.insert(std::move(entry));
  std::vector<Thread> threads;
  for (auto& [amount, thread] : by_amount) {
    std::ranges::stable_sort(thread.samples, {}, [&](uint32_t index) { return profile.samples[index].timestamp_ns; });
    threads.push_back(std::move(thread));
  }
  if (threads.empty()) threads.push_back({.name = "no samples"});
  return threads;
}

size_t weight_column(const Profile& profile) {
  const Metadata& metadata = profile.metadata;
  const std::string& type = metadata.sample_types.back().name;
  const bool by_timer = (type == "cpu" || type == "wall") && metadata.period > 0;
  return by_timer && metadata.sample_types.front().name == "samples" ? 0 : profile.default_column();
}

std::optional<size_t> stretch_column(const Metadata& metadata) {
  const auto found = std::ranges::find(metadata.sample_types, ValueType{"wall", "nanoseconds"});
  if (found == metadata.sample_types.end()) return std::nullopt;
  return found - metadata.sample_types.begin();
}

Stretch::Stretch(int64_t end, int64_t length, int64_t period)
    : end_(end), length_(std::clamp<int64_t>(length, 0, std::max<int64_t>(end - 1, 0))) {
  // Recordings of different rates have no period in common once they are merged.
  const int64_t step = period > 0 ? period : 1'000'000;
  ticks_ = std::max<int64_t>(1, length_ / step + (length_ % step > step / 2 ? 1 : 0));
}

int64_t Stretch::ticks_before(int64_t time) const {
  int64_t low = 0;
  for (int64_t high = ticks_; low < high;) {
    const int64_t middle = std::midpoint(low, high);
    if (time_of(middle) < time) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

int64_t Stretch::share(int64_t value, int64_t from, int64_t to) const {
  const absl::int128 wide = value;
  return static_cast<int64_t>(wide * to / ticks_ - wide * from / ticks_);
}

}  // namespace rbpf::formats
