#pragma once

#include <map>
#include <mutex>
#include <string>

#include "rbpf/agent/settings.h"

namespace rbpf::agent {

/// The agent's own counters and gauges, by their names in the table in metrics.cpp. Safe to use from any thread.
class Metrics {
 public:
  void add(const std::string& name, const Labels& labels = {}, double amount = 1);
  void set(const std::string& name, const Labels& labels, double value);
  /// Publishes those of a session's counters that the table has.
  void set_session(const std::string& mode, const std::map<std::string, int64_t>& stats);

  /// In Prometheus's text format.
  std::string text() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::map<Labels, double>> values_;
};

}  // namespace rbpf::agent
