#pragma once

#include <atomic>
#include <future>
#include <list>

#include "mailbox.h"
#include "rbpf/session/session.h"

namespace rbpf::agent {

/// Runs one session on a thread of its own, and cuts what it gathers into windows.
class Sampler {
 public:
  using Receiver = std::function<void(profile::Profile)>;

  /// Sampling has begun when this returns. `receiver` must not wait. If the session fails, the process gets SIGTERM.
  Sampler(const session::Options& options, Duration window, Receiver receiver);
  ~Sampler();

  /// Delivers the last window. Returns the session's counters, or throws what made it fail.
  session::Stats stop();

  // These may be called from any thread, and give nothing if the sampler has stopped or does not answer.

  /// Waits for a profile of exactly the time that follows, whatever the windows.
  std::optional<profile::Profile> record(Duration length);
  std::optional<session::Stats> stats();

 private:
  struct Recording {
    Clock::time_point end;
    std::shared_ptr<std::promise<profile::Profile>> result;
    std::optional<profile::Profile> profile;
  };

  session::Stats work();
  /// Gives all that was gathered to the window and the recordings, and completes those whose time is up.
  void cut(Clock::time_point now);
  void close_window();
  void ask_to_stop();

  session::Session session_;
  const Duration length_;
  const Receiver receiver_;
  Mailbox<std::function<void()>> errands_{64};
  std::atomic<bool> is_stopping_ = false;

  // The thread's own.
  std::optional<profile::Profile> window_;
  Clock::time_point window_end_;
  int64_t previous_end_ns_ = 0;
  std::list<Recording> recordings_;

  std::future<session::Stats> done_;
};

}  // namespace rbpf::agent
