#include "sampler.h"

#include <thread>

namespace rbpf::snapshot {
namespace {

constexpr uint32_t rate = 2000;
// More than run at once on any machine. A target can invent threads without end.
constexpr size_t max_kept = 1024;

}  // namespace

Sampler::Sampler(uint32_t max_depth)
    : probe_({.follow_children = false, .max_depth = max_depth}), timer_(probe_, modes::Timer::affordable_rate(rate)) {
  timer_.start();
}

void Sampler::aim(pid_t pid, const ruby::Vm& vm) {
  pid_ = pid;
  process_.reset();
  latest_.clear();
  drain();
  probe_.follow(pid);
  drain();
  if (process_) probe_.attach(*process_, vm.layout().walk, vm.walk);
}

void Sampler::drain() {
  for (int batch = 0; batch < 256 && probe_.drain(*this); ++batch) {
  }
}

std::optional<Walked> Sampler::await(uint64_t thread, Clock::time_point since) {
  for (int look = 0; look < 4; ++look) {
    if (look > 0) std::this_thread::sleep_for(timer_.period());
    drain();
    const auto found = latest_.find(thread);
    if (found != latest_.end() && Duration(found->second.header.time_ns) >= since.time_since_epoch())
      return found->second;
  }
  return std::nullopt;
}

void Sampler::on_sample(const probe::RawSample& sample) {
  const walk_sample& header = sample.header;
  std::vector<walk_frame>& frames = lanes_[header.lane];
  walk_apply(sample, frames);
  if (header.type != WALK_SAMPLE || !header.thread || !process_ || header.process != process_->process) return;
  if (latest_.size() == max_kept) latest_.clear();
  latest_[header.thread] = {header, frames};
}

void Sampler::on_process(const walk_process_event& event) {
  if (event.type == WALK_PROCESS_FOUND && static_cast<pid_t>(event.pid) == pid_) process_ = event;
}

}  // namespace rbpf::snapshot
