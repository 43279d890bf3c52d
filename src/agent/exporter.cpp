#include "exporter.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <fmt/core.h>

#include <random>

#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/formats/read.h"

namespace rbpf::agent {

using namespace std::chrono_literals;

Exporter::Exporter(const Destination& destination, const Settings& settings, Store& store, Metrics& metrics)
    : destination_(destination),
      settings_(settings),
      metrics_(metrics),
      metric_labels_{{"destination", destination.name()}},
      bookmark_(store.bookmark(destination.name())),
      client_(destination, [this] { return Clock::now() > deadline_.load(); }),
      limiter_(settings.max_label_values) {
  for (const char* outcome : {"delivered", "refused", "expired", "deleted", "unreadable"}) count(outcome, 0);
  for (const char* name : {"rbpf_export_pending_windows", "rbpf_export_retries_total", "rbpf_export_bytes_total",
                           "rbpf_label_overflows_total"}) {
    metrics_.set(name, metric_labels_, 0);
  }
  for (const StoredWindow& window : store.windows()) {
    if (window.number >= bookmark_.get()) offer(window);
  }
  thread_ = std::thread(&Exporter::work, this);
}

Exporter::~Exporter() {
  if (deadline_.load() == Clock::time_point::max()) finish(Clock::now());
  thread_.join();
  if (jobs_.empty()) return;
  log::info(fmt::format("windows left on disk for {} until the next start: {}", destination_.name(), jobs_.size()));
}

void Exporter::offer(const StoredWindow& window) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back({window});
  metrics_.add("rbpf_export_pending_windows", metric_labels_);
  changed_.notify_one();
}

void Exporter::finish(Clock::time_point deadline) {
  const std::scoped_lock lock(mutex_);
  deadline_ = deadline;
  changed_.notify_one();
}

void Exporter::work() {
  std::random_device random;
  const auto is_finishing = [&] { return deadline_.load() != Clock::time_point::max(); };
  unsigned failures = 0;
  uint64_t highest_done = 0;
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return !jobs_.empty() || is_finishing(); });
    if (jobs_.empty() || Clock::now() > deadline_.load()) return;
    Job& job = jobs_.front();
    lock.unlock();
    const std::optional<Response> failure = deliver(job);
    lock.lock();

    if (!failure) {
      failures = 0;
      highest_done = std::max(highest_done, job.window.number);
      jobs_.pop_front();
      metrics_.add("rbpf_export_pending_windows", metric_labels_, -1);
      uint64_t first_pending = highest_done + 1;
      for (const Job& other : jobs_) first_pending = std::min(first_pending, other.window.number);
      lock.unlock();
      bookmark_.set(first_pending);
      lock.lock();
      continue;
    }
    metrics_.add("rbpf_export_retries_total", metric_labels_);
    if (is_finishing()) return;
    changed_.wait_for(lock, backoff(++failures, failure->retry_after, std::generate_canonical<double, 32>(random)),
                      is_finishing);
    // A server that asked for a pause gets it, even now.
    if (is_finishing() && failure->retry_after > 0s) return;
    // The fault may lie in this window, which must not hold back the others.
    if (failure->status == 500) {
      jobs_.push_back(jobs_.front());
      jobs_.pop_front();
    }
  }
}

std::optional<std::string> Exporter::prepare(const StoredWindow& window) {
  if (Duration(absl::GetCurrentTimeNanos() - window.start_ns) > destination_.max_age) return "expired";
  if (access(window.path.c_str(), F_OK) != 0) return "deleted";
  if (encoded_path_ == window.path) return std::nullopt;
  try {
    const profile::Profile profile = formats::read_profiles({window.path});
    requests_ = encode_requests(destination_.protocol, Aggregation(profile, settings_.labels, limiter_), window.path);
  } catch (const Error& error) {
    log::warn(error.what());
    return "unreadable";
  }
  encoded_path_ = window.path;
  metrics_.add("rbpf_label_overflows_total", metric_labels_, static_cast<double>(limiter_.take_overflows()));
  return std::nullopt;
}

std::optional<Response> Exporter::deliver(Job& job) {
  if (const std::optional<std::string> outcome = prepare(job.window)) {
    count(*outcome);
    report(*outcome, fmt::format("a window was not pushed, as it is {}", *outcome),
           "rbpf_export_windows_total counts all such windows");
    return std::nullopt;
  }
  try {
    client_.refresh_credentials();
  } catch (const Error& error) {
    report("credentials", error.what(), "until then the windows wait on disk");
    return Response{};
  }
  for (; job.requests_done < requests_.size(); ++job.requests_done) {
    const std::string& request = requests_[job.requests_done];
    Response response = client_.post(request);
    const Verdict verdict = judge(destination_.protocol, response);
    if (verdict.kind == Verdict::accepted) {
      metrics_.add("rbpf_export_bytes_total", metric_labels_, static_cast<double>(request.size()));
      if (std::exchange(is_failing_, false)) log::info(fmt::format("{}: pushing works again", destination_.name()));
      continue;
    }
    const std::string status = response.status ? fmt::format("HTTP {} ", response.status) : "";
    const std::string cause(absl::StripAsciiWhitespace(status + client_.redact(verdict.reason).substr(0, 300)));
    if (verdict.kind == Verdict::retry) {
      is_failing_ = true;
      report(status, "cannot push: " + cause, "the windows wait on disk, and are tried again");
      return response;
    }
    job.was_refused = true;
    report(status, "a profile was refused: " + cause, "check the URL, the credentials and the server's limits");
  }
  count(job.was_refused ? "refused" : "delivered");
  return std::nullopt;
}

/// Each kind of trouble at most once in ten minutes.
void Exporter::report(const std::string& kind, const std::string& cause, const std::string& remedy) {
  const auto [last, is_first] = reported_.try_emplace(kind, Clock::now());
  if (!is_first && Clock::now() - last->second < 10min) return;
  last->second = Clock::now();
  log::warn(Error(cause, remedy).prefixed(destination_.name()).what());
}

void Exporter::count(const std::string& outcome, double amount) {
  metrics_.add("rbpf_export_windows_total", {{"destination", destination_.name()}, {"outcome", outcome}}, amount);
}

}  // namespace rbpf::agent
