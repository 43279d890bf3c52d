#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>

#include "http_client.h"
#include "rbpf/agent/metrics.h"
#include "rbpf/agent/store.h"

namespace rbpf::agent {

/// Delivers the store's windows to one destination, at least once each, on a thread of its own.
class Exporter {
 public:
  /// Takes up what an earlier run left undelivered. Throws if the destination is unusable.
  Exporter(const Destination& destination, const Settings& settings, Store& store, Metrics& metrics);
  /// Waits until finish()'s deadline, or until all is delivered or has failed once more.
  ~Exporter();

  void offer(const StoredWindow& window);
  void finish(Clock::time_point deadline);

 private:
  struct Job {
    StoredWindow window;
    size_t requests_done = 0;
    bool was_refused = false;
  };

  void work();
  /// Returns the answer that calls for a retry, if there is one.
  std::optional<Response> deliver(Job& job);
  /// Returns why the window will not be sent, if it will not.
  std::optional<std::string> prepare(const StoredWindow& window);
  void report(const std::string& kind, const std::string& cause, const std::string& remedy);
  void count(const std::string& outcome, double amount = 1);

  const Destination& destination_;
  const Settings& settings_;
  Metrics& metrics_;
  const Labels metric_labels_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  ///< others only append, so the thread uses the first without the lock
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();

  // The thread's own.
  Bookmark bookmark_;
  HttpClient client_;
  LabelLimiter limiter_;
  std::string encoded_path_;
  std::vector<std::string> requests_;
  std::map<std::string, Clock::time_point> reported_;
  bool is_failing_ = false;

  std::thread thread_;
};

}  // namespace rbpf::agent
