// There are more pools than watchpoints, and to watch a busy pool all the time would slow its process. So the pools
// take short turns, and what is seen in a turn stands for all the time since the pool's last.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "rbpf/probe/events.h"

namespace rbpf::modes {

/// Has a thread of its own, since turns are far shorter than the event loop's slow moments.
class Rota {
 public:
  struct Pool {
    probe::Watchpoints::Place place;
    uint64_t vm = 0;       ///< the pools of one VM, and of its forks, share a budget
    bool is_idle = false;  ///< its process has not allocated lately
  };

  struct Turn {
    explicit Turn(uint64_t watched) : address(watched) {}

    uint64_t address;
    /// How many objects each one that was seen stands for. An estimate until the turn is over.
    std::atomic<double> scale = 1;
  };

  /// The time that processes may lose, and the number of turns, grow with `rate`.
  Rota(probe::Probe& probe, double rate);
  ~Rota();

  /// Watches these from now on.
  void assign(std::span<const Pool> pools);
  /// Null if it is long past.
  std::shared_ptr<const Turn> turn(uint64_t number) const;

 private:
  struct Member {
    Pool pool;
    Clock::time_point last_turn_end = Clock::now();
    Clock::time_point due = Clock::now();
    bool is_watched = false;
    /// Of the last second's turns, in seconds and counts.
    double watched = 0, stolen = 0, hits = 0, objects = 0;

    double importance() const;
  };

  /// What one watchpoint is doing.
  struct Post {
    std::shared_ptr<Turn> turn;  ///< null while it rests
    Clock::time_point start, end;
    Duration pause{};  ///< to follow the turn
  };

  void run();
  void relieve(size_t index);
  void plan(const Member& member, Post& post) const;

  probe::Watchpoints watchpoints_;
  const double rate_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool is_over_ = false;
  std::map<uint64_t, Member> members_;  ///< by address
  std::vector<Post> posts_;
  std::deque<std::shared_ptr<Turn>> turns_;
  uint64_t turn_count_ = 0;
  double move_seconds_ = 0;  ///< what it takes to reach every CPU
  std::thread thread_;
};

}  // namespace rbpf::modes
