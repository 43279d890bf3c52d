#include "sampler.h"

#include <absl/strings/str_join.h>

#include <csignal>
#include <set>

#include "rbpf/profile/merge.h"

namespace rbpf::agent {
namespace {

using namespace std::chrono_literals;
using profile::Profile;

constexpr Duration patience = 10s;

template <typename Value>
std::optional<Value> await(std::future<Value> answer, Duration limit) {
  try {
    if (answer.wait_for(limit) == std::future_status::ready) return answer.get();
  } catch (const std::future_error&) {
    // The errand was discarded.
  }
  return std::nullopt;
}

void append(std::optional<Profile>& whole, Profile slice) {
  if (!whole) {
    whole = std::move(slice);
    return;
  }
  // A slice's period differs only once the rate was lowered, and each sample has its own weight.
  slice.metadata.period = whole->metadata.period;
  merge(*whole, slice);
}

/// A session tells of all that it has ever seen, and of one application.
void restate_facts(Profile& window) {
  std::set<std::string> pids, versions;
  for (const profile::LabelSet& labels : window.label_sets) {
    for (const profile::Label& label : labels) {
      if (window.text(label.key) == "pid") pids.insert(window.value_of(label));
      if (window.text(label.key) == "ruby_version") versions.insert(window.value_of(label));
    }
  }
  auto& facts = window.metadata.facts;
  facts["processes"] = std::to_string(pids.size());
  facts["ruby_version"] = absl::StrJoin(versions, ",");
  if (versions.empty()) facts.erase("ruby_version");
  facts.erase("app_root");
}

}  // namespace

Sampler::Sampler(const session::Options& options, Duration window, Receiver receiver)
    : session_(options), length_(window), receiver_(std::move(receiver)) {
  session_.start_discovering();
  window_end_ = Clock::now() + length_;
  done_ = std::async(std::launch::async, [this] {
    try {
      return work();
    } catch (...) {
      errands_.close();
      recordings_.clear();
      kill(getpid(), SIGTERM);
      throw;
    }
  });
}

Sampler::~Sampler() { ask_to_stop(); }

void Sampler::ask_to_stop() {
  is_stopping_ = true;
  errands_.post([] {});
}

session::Stats Sampler::stop() {
  ask_to_stop();
  return done_.get();
}

session::Stats Sampler::work() {
  const std::array fds{errands_.fd()};
  while (!is_stopping_) {
    Clock::time_point deadline = window_end_;
    for (const Recording& recording : recordings_) deadline = std::min(deadline, recording.end);
    session_.run_until(deadline, fds);
    if (Clock::now() >= deadline) cut(Clock::now());
    for (const auto& errand : errands_.take()) errand();
  }
  errands_.close();
  session_.stop();
  cut(Clock::time_point::max());
  return session_.stats();
}

void Sampler::cut(Clock::time_point now) {
  Profile slice = session_.rotate();
  for (Recording& recording : recordings_) append(recording.profile, slice);
  append(window_, std::move(slice));
  recordings_.remove_if([&](Recording& recording) {
    if (recording.end > now || !recording.profile) return false;
    recording.result->set_value(std::move(*recording.profile));
    return true;
  });
  if (now >= window_end_) close_window();
}

void Sampler::close_window() {
  if (!window_) return;
  // The session times a window by one clock and dates it by another. Unless that one was set, windows must meet.
  profile::Metadata& metadata = window_->metadata;
  const int64_t end_ns = metadata.start_ns + metadata.duration.count();
  if (std::chrono::abs(Duration(metadata.start_ns - previous_end_ns_)) < 1s && end_ns > previous_end_ns_) {
    metadata.start_ns = previous_end_ns_;
    metadata.duration = Duration(end_ns - previous_end_ns_);
  }
  previous_end_ns_ = end_ns;
  restate_facts(*window_);
  receiver_(std::move(*window_));
  window_.reset();
  window_end_ += length_;
  if (window_end_ <= Clock::now()) window_end_ = Clock::now() + length_;
}

std::optional<Profile> Sampler::record(Duration length) {
  auto result = std::make_shared<std::promise<Profile>>();
  std::future<Profile> answer = result->get_future();
  errands_.post([this, length, result = std::move(result)] {
    cut(Clock::now());
    recordings_.push_back({Clock::now() + length, result});
  });
  return await(std::move(answer), length + patience);
}

std::optional<session::Stats> Sampler::stats() {
  auto result = std::make_shared<std::promise<session::Stats>>();
  std::future<session::Stats> answer = result->get_future();
  errands_.post([this, result = std::move(result)] { result->set_value(session_.stats()); });
  return await(std::move(answer), patience / 2);
}

}  // namespace rbpf::agent
