#include "endpoint.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <fmt/core.h>

#include <ctime>
#include <sstream>

#include "rbpf/formats/pprof.h"
#include "rbpf/os/process.h"

namespace rbpf::agent {
namespace {

constexpr int default_seconds = 30;
constexpr int max_seconds = 300;
constexpr std::string_view profile_prefix = "/debug/pprof/";

}  // namespace

Endpoint::Endpoint(const ListenAddress& address, const Settings& settings, std::map<std::string, Sampler>& samplers,
                   Metrics& metrics)
    : settings_(settings),
      samplers_(samplers),
      metrics_(metrics),
      limiter_(settings.max_label_values),
      server_(address, [this](const HttpServer::Request& request) { return answer(request); }) {}

Endpoint::Reply Endpoint::answer(const HttpServer::Request& request) {
  if (request.path == "/metrics") return serve_metrics();
  if (request.path == "/healthz") return collect_stats() ? Reply{200, "ok\n"} : Reply{503, "sampling has stalled\n"};
  if (request.path.starts_with(profile_prefix)) {
    const std::string mode = request.path.substr(profile_prefix.size());
    const auto sampler = samplers_.find(mode == "profile" ? "cpu" : mode);
    if (sampler != samplers_.end()) return serve_profile(sampler->second, request);
  }
  Reply index{request.path == "/" ? 200U : 404U, "rbpf agent serves:\n/metrics\n/healthz\n"};
  for (const auto& [mode, sampler] : samplers_) {
    index.body += fmt::format("{}{}?seconds=N\n", profile_prefix, mode == "cpu" ? "profile" : mode);
  }
  return index;
}

Endpoint::Reply Endpoint::serve_profile(Sampler& sampler, const HttpServer::Request& request) {
  int seconds = default_seconds;
  const auto asked = request.query.find("seconds");
  if (asked != request.query.end() &&
      !(absl::SimpleAtoi(asked->second, &seconds) && seconds >= 1 && seconds <= max_seconds)) {
    return {400, fmt::format("seconds is not usable; give a whole number from 1 to {}\n", max_seconds)};
  }
  if (!recordings_.try_acquire()) return {429, "too many profiles are being taken; try again when one has ended\n"};
  const absl::Cleanup release = [this] { recordings_.release(); };
  const std::optional<profile::Profile> recording = sampler.record(std::chrono::seconds(seconds));
  if (!recording) return {503, "sampling has stopped; see the agent's log\n"};

  std::unique_lock lock(limiter_mutex_);
  const Aggregation aggregation(*recording, settings_.labels, limiter_);
  metrics_.add("rbpf_label_overflows_total", {{"destination", "endpoint"}},
               static_cast<double>(limiter_.take_overflows()));
  lock.unlock();
  const auto service = request.query.find("service_name");
  std::vector<uint32_t> chosen;
  for (const auto& [origin, samples] : aggregation.by_origin()) {
    if (service != request.query.end() && service->second != origin.at("service_name")) continue;
    chosen.insert(chosen.end(), samples.begin(), samples.end());
  }
  std::ostringstream out;
  formats::write_pprof(aggregation.extract(chosen, {}, SIZE_MAX), out);
  return {200, std::move(out).str(), "application/octet-stream"};
}

bool Endpoint::collect_stats() {
  for (auto& [mode, sampler] : samplers_) {
    const std::optional<session::Stats> stats = sampler.stats();
    if (!stats) return false;
    metrics_.set_session(mode, *stats);
  }
  return true;
}

Endpoint::Reply Endpoint::serve_metrics() {
  collect_stats();
  metrics_.set("process_cpu_seconds_total", {}, static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  metrics_.set("process_resident_memory_bytes", {},
               1024 * std::strtod(os::status_field(getpid(), "VmRSS").c_str(), nullptr));
  return {200, metrics_.text(), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace rbpf::agent
