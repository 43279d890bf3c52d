#include "timeline.h"

#include <algorithm>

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
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    auto*& entry = of_labels[sample.labels];
    if (entry == nullptr) {
      const auto label = [&](std::string_view key) { return profile.label(sample.labels, key); };
      const std::string tid = label("tid").empty() ? label("thread_id") : label("tid");
      entry = &by_id[{label("pid"), tid.empty() ? label("thread") : tid}];
      entry->second.pid = label("pid");
      entry->second.tid = tid;
      entry->second.name = label("thread").empty() ? "thread" : label("thread");
    }
    entry->first += profile.amount(index);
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

}  // namespace rbpf::formats
