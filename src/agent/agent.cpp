#include "rbpf/agent/agent.h"

#include <absl/time/clock.h>
#include <fmt/core.h>
#include <malloc.h>
#include <poll.h>

#include <csignal>
#include <sstream>

#include "endpoint.h"
#include "exporter.h"
#include "rbpf/base/log.h"
#include "rbpf/formats/pprof.h"
#include "rbpf/os/signals.h"

namespace rbpf::agent {
namespace {

using namespace std::chrono_literals;

// What waits in memory for a disk that is slow, and for one that is full.
constexpr size_t max_closed_windows = 8;
constexpr size_t max_unwritten_bytes = 8 << 20;
// Docker kills ten seconds after SIGTERM.
constexpr Duration last_push_time = 5s;

/// Its thread writes the windows. Members are in the order in which they depend on one another.
class Agent {
 public:
  Agent(const Settings& settings, const std::map<std::string, session::Options>& modes)
      : store_(settings.directory, settings.retention) {
    metrics_.set("rbpf_build_info", {{"version", RBPF_VERSION}}, 1);
    for (const char* name : {"rbpf_windows_written_total", "rbpf_windows_dropped_total", "rbpf_write_failures_total",
                             "rbpf_written_bytes_total"}) {
      metrics_.set(name, {}, 0);
    }
    for (const Destination& destination : settings.destinations) {
      exporters_.emplace_back(destination, settings, store_, metrics_);
    }
    prune();
    for (const auto& [mode, options] : modes) {
      samplers_.try_emplace(mode, options, settings.window, [this](profile::Profile window) {
        if (!closed_.post(std::move(window))) drop_window();
      });
    }
    if (settings.listen) {
      log::info("listening on http://" + endpoint_.emplace(*settings.listen, settings, samplers_, metrics_).address());
    }
    log::info(fmt::format("profiling every Ruby in scope, into {}", settings.directory));
  }

  session::Stats run(const os::StopSignals& signals) {
    std::array<pollfd, 2> events{{{signals.fd(), POLLIN, 0}, {closed_.fd(), POLLIN, 0}}};
    while (!signals.take()) {
      poll(events.data(), events.size(), -1);
      write_windows();
    }

    session::Stats totals;
    std::exception_ptr failure;
    for (auto& [mode, sampler] : samplers_) {
      try {
        for (const auto& [name, value] : sampler.stop()) {
          // Each mode sees the same processes.
          const bool is_sum = !name.ends_with("processes") && name != "rate_hz";
          totals[name] = is_sum ? totals[name] + value : std::max(totals[name], value);
        }
      } catch (...) {
        failure = std::current_exception();
      }
    }
    write_windows();
    for (Exporter& exporter : exporters_) exporter.finish(Clock::now() + last_push_time);
    if (failure) std::rethrow_exception(failure);
    if (!unwritten_.empty()) {
      throw Error(fmt::format("the last {} windows could not be written", unwritten_.size()), "see the warning above");
    }
    return totals;
  }

 private:
  struct Encoded {
    std::string mode;
    int64_t start_ns;
    std::string contents;
  };

  void write_windows() {
    for (const profile::Profile& window : closed_.take()) {
      std::ostringstream out;
      formats::write_pprof(window, out);
      unwritten_.push_back({window.fact("mode"), window.metadata.start_ns, std::move(out).str()});
      unwritten_bytes_ += unwritten_.back().contents.capacity();
    }
    while (!unwritten_.empty()) {
      if (!write(unwritten_.front())) {
        if (unwritten_bytes_ <= max_unwritten_bytes) break;
        drop_window();
      }
      unwritten_bytes_ -= unwritten_.front().contents.capacity();
      unwritten_.pop_front();
    }
    prune();
  }

  bool write(const Encoded& window) {
    try {
      const StoredWindow& stored = store_.add(window.mode, window.start_ns, window.contents);
      for (Exporter& exporter : exporters_) exporter.offer(stored);
    } catch (const Error& error) {
      metrics_.add("rbpf_write_failures_total");
      if (!std::exchange(is_failing_, true)) log::warn(error.what());
      return false;
    }
    metrics_.add("rbpf_windows_written_total");
    metrics_.add("rbpf_written_bytes_total", {}, static_cast<double>(window.contents.size()));
    if (std::exchange(is_failing_, false)) log::info("writing windows works again");
    has_dropped_ = false;
    return true;
  }

  void prune() {
    metrics_.add("rbpf_windows_deleted_total", {}, static_cast<double>(store_.prune(absl::GetCurrentTimeNanos())));
    metrics_.set("rbpf_stored_bytes", {}, static_cast<double>(store_.bytes()));
  }

  /// Called from the samplers' threads too.
  void drop_window() {
    metrics_.add("rbpf_windows_dropped_total");
    if (!has_dropped_.exchange(true)) log::warn("windows are being lost, since the disk is slow or full; check --dir");
  }

  Metrics metrics_;
  Store store_;
  std::list<Exporter> exporters_;
  std::deque<Encoded> unwritten_;
  size_t unwritten_bytes_ = 0;
  bool is_failing_ = false;
  std::atomic<bool> has_dropped_ = false;
  Mailbox<profile::Profile> closed_{max_closed_windows};
  std::map<std::string, Sampler> samplers_;
  std::optional<Endpoint> endpoint_;
};

}  // namespace

session::Stats run(const Settings& settings, const std::map<std::string, session::Options>& modes) {
  const os::StopSignals signals;
  // A limit on the size of files is one more way for a disk to be full.
  std::signal(SIGXFSZ, SIG_IGN);
  // A window is built on one thread and freed on another, and each further arena would keep one's worth of memory.
  mallopt(M_ARENA_MAX, 1);
  return Agent(settings, modes).run(signals);
}

}  // namespace rbpf::agent
