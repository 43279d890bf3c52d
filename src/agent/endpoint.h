#pragma once

#include <semaphore>

#include "http_server.h"
#include "rbpf/agent/aggregation.h"
#include "rbpf/agent/metrics.h"
#include "sampler.h"

namespace rbpf::agent {

/// What --listen serves: profiles, metrics and health. The samplers must stop before this goes.
class Endpoint {
 public:
  Endpoint(const ListenAddress& address, const Settings& settings, std::map<std::string, Sampler>& samplers,
           Metrics& metrics);

  const std::string& address() const { return server_.address(); }

 private:
  using Reply = HttpServer::Reply;

  Reply answer(const HttpServer::Request& request);
  Reply serve_profile(Sampler& sampler, const HttpServer::Request& request);
  Reply serve_metrics();
  /// Returns whether every sampler answered.
  bool collect_stats();

  const Settings& settings_;
  std::map<std::string, Sampler>& samplers_;
  Metrics& metrics_;
  std::counting_semaphore<> recordings_{8};  ///< each holds a profile of its own
  std::mutex limiter_mutex_;
  LabelLimiter limiter_;
  HttpServer server_;
};

}  // namespace rbpf::agent
