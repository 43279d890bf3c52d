#include "rota.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cmath>

namespace rbpf::modes {
namespace {

constexpr size_t remembered_turns = 1 << 14;
constexpr double shortest_turn = 100e-6, longest_turn = 0.02;
/// The share of its time that a process may lose to hits, for each Hz of the rate.
constexpr double budget_per_hz = 1e-4;
/// The share of the time that may go on moving watchpoints, which takes longer the more CPUs there are.
constexpr double moving_budget = 0.02;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }
Duration duration_of(double time) { return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(time)); }

/// A thread that must wait for a busy CPU gets it when the target makes a system call, so turns would follow the
/// target's own rhythm. Since Linux 6.12 a short time slice is what lets a thread in at once.
void wake_on_time() {
  prctl(PR_SET_TIMERSLACK, 1000);
  struct {
    uint32_t size = 48, policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice_ns = 100'000, deadline = 0, period = 0;
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Rota::Rota(probe::Probe& probe, double rate)
    : watchpoints_(probe), rate_(rate), posts_(watchpoints_.size()), thread_([this] { run(); }) {}

Rota::~Rota() {
  {
    const std::scoped_lock lock(mutex_);
    is_over_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Rota::assign(std::span<const Pool> pools) {
  const std::scoped_lock lock(mutex_);
  std::map<uint64_t, Member> before = std::exchange(members_, {});
  for (const Pool& pool : pools) {
    const auto known = before.find(pool.place.address);
    const auto [entry, is_new] =
        members_.try_emplace(pool.place.address, known == before.end() ? Member{} : known->second);
    if (is_new || !pool.is_idle) entry->second.pool = pool;
  }
  changed_.notify_one();
}

std::shared_ptr<const Rota::Turn> Rota::turn(uint64_t number) const {
  const std::scoped_lock lock(mutex_);
  const uint64_t age = turn_count_ - number;
  return age < turns_.size() ? turns_[age] : nullptr;
}

/// Even a pool that has been idle may be the next to matter, and most objects are small.
double Rota::Member::importance() const {
  return std::sqrt(watched > 0 ? objects / watched : 0) + (pool.is_idle ? 100.0 : 4000.0) / pool.place.slot_size;
}

void Rota::run() {
  wake_on_time();
  std::unique_lock lock(mutex_);
  while (!is_over_) {
    for (size_t index = 0; index < posts_.size(); ++index) {
      if (!posts_[index].turn || posts_[index].end <= Clock::now()) relieve(index);
    }
    Clock::time_point next = Clock::now() + std::chrono::hours(1);
    for (const Post& post : posts_) next = post.turn ? std::min(next, post.end) : next;
    if (std::ranges::any_of(posts_, [](const Post& post) { return !post.turn; })) {
      for (const auto& [address, member] : members_) next = member.is_watched ? next : std::min(next, member.due);
    }
    changed_.wait_until(lock, next);
  }
}

/// Ends a post's turn, if it has one, and gives the next to whichever pool has waited longest past its time.
void Rota::relieve(size_t index) {
  const Post ended = std::exchange(posts_[index], {});
  const Clock::time_point now = Clock::now();
  const auto last = members_.find(ended.turn ? ended.turn->address : 0);
  if (last != members_.end()) {
    last->second.is_watched = false;
    last->second.due = now + ended.pause;
  }
  Member* next = nullptr;
  for (auto& [address, member] : members_) {
    if (!member.is_watched && member.due <= now && (!next || member.due < next->due)) next = &member;
  }
  if (!next && !ended.turn) return;
  if (next) {
    Post& post = posts_[index];
    post = {std::make_shared<Turn>(next->pool.place.address), now};
    plan(*next, post);
    next->is_watched = true;
    turns_.push_front(post.turn);
    ++turn_count_;
    if (turns_.size() > remembered_turns) turns_.pop_back();
  }
  const auto usage = watchpoints_.move(index, next ? next->pool.place : probe::Watchpoints::Place{}, turn_count_);
  // Capped by itself, so that being preempted once does not look like a trend.
  move_seconds_ += (std::min(seconds(Clock::now() - now), 2 * move_seconds_ + 1e-5) - move_seconds_) / 16;
  if (last == members_.end()) return;

  // Hits slow a process only while it is watched, and most where it allocates most. So their time is not its own.
  Member& member = last->second;
  const double length = seconds(now - ended.start);
  const double span = std::max(seconds(now - std::exchange(member.last_turn_end, now)), length);
  const double stolen = std::min(seconds(usage.stolen), length * 0.75);
  if (length > 0) ended.turn->scale = (span - stolen) / (length - stolen);
  const double fading = std::exp(-span);
  member.watched = member.watched * fading + length;
  member.stolen = member.stolen * fading + stolen;
  member.hits = member.hits * fading + static_cast<double>(usage.hits);
  member.objects = member.objects * fading + static_cast<double>(usage.objects);
}

void Rota::plan(const Member& member, Post& post) const {
  double of_all = 0, of_vm = 0, hit_rate = 0;
  for (const auto& [address, other] : members_) {
    of_all += other.importance();
    of_vm += other.pool.vm == member.pool.vm ? other.importance() : 0;
    hit_rate += other.watched > 0 ? other.hits / other.watched : 0;
  }
  const double share = member.importance() / of_all;
  double duty = members_.size() <= posts_.size() ? 1 : std::min(1.0, 0.9 * share * static_cast<double>(posts_.size()));
  if (member.stolen > 0) {
    duty = std::min(duty, budget_per_hz * rate_ * member.importance() / of_vm * member.watched / member.stolen);
  }
  const double affordable_rate = moving_budget / (2 * move_seconds_ + 1e-9);
  const double turn_rate = std::min(std::clamp(hit_rate, rate_, 4 * rate_), affordable_rate);
  // A turn should see some pages both begin and end.
  const double few_hits = member.hits > 0 ? 3 * member.watched / member.hits : 0;
  const double length = std::clamp(std::max(duty / (turn_rate * share), few_hits), shortest_turn,
                                   std::max(longest_turn, 1 / affordable_rate));
  post.end = post.start + duration_of(length);
  // Uneven pauses keep out of step with periodic work. The golden ratio spreads them evenly.
  const double unevenness = 0.5 + std::fmod(static_cast<double>(turn_count_) * 0.6180339887, 1.0);
  // A pool that seemed idle must not go unwatched for long, since only a turn can show that it no longer is.
  const double longest_pause = 2 * static_cast<double>(members_.size()) / rate_;
  post.pause = duration_of(std::min(length * (1 / duty - 1), longest_pause) * unevenness);
  post.turn->scale = std::max(1.0, seconds(post.end - member.last_turn_end) / length);
}

}  // namespace rbpf::modes
