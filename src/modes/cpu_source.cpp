#include "rbpf/modes/cpu_source.h"

#include <absl/strings/numbers.h>
#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "rbpf/base/log.h"

namespace rbpf::modes {
namespace {

using namespace std::chrono_literals;

// The interrupt alone takes a seventh of a virtual CPU at this rate.
constexpr double highest_rate = 10'000;

/// What a Ruby process is doing when it has no Ruby frames.
std::string_view outside_name(const walk_sample& sample, const targets::Target& target) {
  const Duration age(sample.time_ns - target.announcement.start_ns);
  const bool is_main_thread = sample.tid == target.announcement.pid;
  if (sample.activity == WALK_EXITING)
    return is_main_thread || target.has_exited ? "(process exit)" : "(native thread)";
  if (sample.activity != WALK_OUTSIDE_RUBY) return age > 1s ? "(unresolved)" : "(process start)";
  if (!is_main_thread) return "(native thread)";
  if (target.is_fork()) return "(process exit)";
  // Later than this, it is the main thread of a program that embeds Ruby.
  return age < 5s ? "(process start)" : "(native thread)";
}

}  // namespace

CpuSource::CpuSource(probe::Probe& probe, targets::Registry& registry, resolve::Resolver& resolver, double rate,
                     bool timeline)
    : probe_(probe), registry_(registry), resolver_(resolver), rate_(affordable_rate(rate)), timeline_(timeline) {
  if (rate_ < rate) log::warn(fmt::format("{} Hz would eat the target's CPU; sampling at {} Hz", rate, rate_));
}

double CpuSource::affordable_rate(double rate) {
  // The kernel drops samples unannounced as a rate nears its own limit.
  double kernel_limit = 0;
  if (absl::SimpleAtod(os::read_text("/proc/sys/kernel/perf_event_max_sample_rate"), &kernel_limit)) {
    rate = std::min(rate, std::max(kernel_limit / 2, 1.0));
  }
  return std::min(rate, highest_rate);
}

// A whole rate stays in step with periodic work, and then misses it or sees nothing else. This fraction, from the
// golden ratio, is far from all simple ones.
Duration CpuSource::period() const { return Duration(static_cast<int64_t>(1.00618e9 / rate_)); }

void CpuSource::start() {
  probe_.start_timers(period());
  is_running_ = true;
}

void CpuSource::stop() {
  probe_.stop_timers();
  is_running_ = false;
}

profile::Metadata CpuSource::describe() const {
  const profile::ValueType cpu{"cpu", "nanoseconds"};
  return {.sample_types = {{"samples", "count"}, cpu},
          .period_type = cpu,
          .period = period().count(),
          .facts = {{"mode", "cpu"}}};
}

void CpuSource::open(profile::Profile& profile) {
  profile_ = &profile;
  tally_ = {};
  last_labels_.clear();
  monotonic_to_unix_ = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
}

void CpuSource::on_sample(const probe::RawSample& raw) {
  const walk_sample& sample = raw.header;
  resolver_.update(raw);
  if (sample.type == WALK_SAMPLE_PART) return;
  targets::Target* target = registry_.find(sample.process);
  if (!target) return add_lost(1, sample.weight);
  if (sample.activity == WALK_NEW_CODE) registry_.examine(*target);

  if (sample.activity == WALK_NEW_CODE && !target->vm &&
      Clock::now().time_since_epoch() - Duration(sample.time_ns) > 1500ms) {
    target->was_missed = os::working_directory_of(target->pid()).empty();
  }
  if (target->was_missed) return add_lost(1, sample.weight);

  auto& [early_count, early_weight] = target->before_ruby;
  if (!target->vm) {
    // Only a Ruby's time is shown, but this may turn out to be one's start-up.
    if (Duration(sample.time_ns - target->announcement.start_ns) < 5s) {
      ++early_count;
      early_weight += static_cast<int64_t>(sample.weight);
    }
    return;
  }

  resolve::Stack stack = resolver_.stack_of(sample, *target);
  if (sample.activity != WALK_IN_RUBY) stack = push(stack, outside_name(sample, *target));
  if (sample.gc_activity != WALK_NO_GC) stack = push(stack, "(garbage collection)");
  if (sample.gc_activity == WALK_GC_MARKING) stack = push(stack, "(marking)");
  if (sample.gc_activity == WALK_GC_SWEEPING) stack = push(stack, "(sweeping)");
  if (sample.gc_activity == WALK_GC_COMPACTING) stack = push(stack, "(compacting)");
  add(stack, sample, *target, 1, static_cast<int64_t>(sample.weight));
  if (early_count > 0) {
    add(push({}, "(process start)"), sample, *target, std::exchange(early_count, 0), std::exchange(early_weight, 0));
  }
}

resolve::Stack CpuSource::push(resolve::Stack stack, std::string_view synthetic_name) {
  stack.id = profile_->push(stack.id, profile_->intern_synthetic(synthetic_name));
  ++stack.depth;
  if (synthetic_name == "(unresolved)") ++stack.unresolved;
  return stack;
}

profile::LabelSetId CpuSource::labels_of(const walk_sample& sample, const targets::Target& target) {
  if (sample.lane >= last_labels_.size()) last_labels_.resize(sample.lane + 1);
  Labels& last = last_labels_[sample.lane];
  const std::string_view thread(sample.thread_name, strnlen(sample.thread_name, sizeof sample.thread_name));
  if (last.process == sample.process && last.tid == sample.tid && last.thread == thread) return last.id;

  profile::Profile& profile = *profile_;
  // A task that is nearly gone has no id left in a PID namespace.
  profile::LabelSet labels{{profile.intern("pid"), {}, target.pid()},
                           {profile.intern("tid"), {}, sample.tid ? sample.tid : target.pid()}};
  if (!thread.empty()) labels.push_back({profile.intern("thread"), profile.intern(thread), 0});
  for (const auto& [key, value] : registry_.identity_of(target)) {
    labels.push_back({profile.intern(key), profile.intern(value), 0});
  }
  last = {sample.process, sample.tid, std::string(thread), profile.label_sets.intern(labels)};
  return last.id;
}

void CpuSource::add(const resolve::Stack& stack, const walk_sample& sample, const targets::Target& target,
                    int64_t count, int64_t weight) {
  const int64_t timestamp = timeline_ ? (Duration(sample.time_ns) + monotonic_to_unix_).count() : 0;
  profile_->add({stack.id, labels_of(sample, target), timestamp}, std::array{count, weight});
  tally_.samples += count;
  tally_.frames += count * stack.depth;
  tally_.unresolved_frames += stack.unresolved;
  tally_.truncated_stacks += stack.is_truncated ? 1 : 0;
}

void CpuSource::add_lost(uint64_t count, uint64_t weight) {
  if (count == 0) return;
  const int64_t timestamp = timeline_ ? (Clock::now().time_since_epoch() + monotonic_to_unix_).count() : 0;
  profile_->add({push({}, "(lost samples)").id, profile::LabelSetId::empty, timestamp},
                std::array{static_cast<int64_t>(count), static_cast<int64_t>(weight)});
  tally_.lost_samples += count;
}

void CpuSource::on_counters(const walk_counters& counters) {
  add_lost(counters.lost_samples - booked_.lost_samples, counters.lost_weight - booked_.lost_weight);
  booked_.lost_samples = counters.lost_samples;
  booked_.lost_weight = counters.lost_weight;
  if (counters.timed_samples - booked_.timed_samples < 16) return;

  const double share = static_cast<double>(counters.timed_ns - booked_.timed_ns) /
                       static_cast<double>(counters.timed_weight - booked_.timed_weight);
  booked_ = counters;
  if (share < 0.25 || !is_running_) return;
  // Each sample carries its own period, so the weights stay right.
  rate_ = std::max(1.0, std::floor(rate_ * 0.1 / share));
  log::warn(
      fmt::format("walking these stacks took {:.0f}% of the target's CPU; sampling at {} Hz", share * 100, rate_));
  start();
}

}  // namespace rbpf::modes
