// What the wall and GVL modes share: where each Ruby thread is while it is off its CPU, and for how long.
//
// The kernel walks a thread as it leaves, and reports the absence when it is back. A thread that left unseen, before
// rbpf attached or in a storm of switches, is walked from here while it holds still.
#pragma once

#include <map>
#include <set>

#include "rbpf/modes/source.h"
#include "rbpf/ruby/host_walk.h"
#include "rbpf/ruby/threads.h"

namespace rbpf::modes {

class SchedulerSource : public Source {
 public:
  explicit SchedulerSource(const Context& context);

  void start() override;
  void stop() override;
  void on_sample(const probe::RawSample& sample, targets::Target& target) override;
  void on_absence(const walk_absence& absence) override;
  void on_ruby(targets::Target& target) override;
  Clock::time_point tend() override;
  void settle() override;
  void carry_over(profile::Importer& importer) override;

 protected:
  static constexpr uint64_t never = UINT64_MAX;

  /// A thread as it was seen during one absence. All times are monotonic nanoseconds.
  struct Sighting {
    Entry entry;
    uint64_t seen_ns = 0;
    uint64_t booked_ns = 0;
    uint64_t queued_ns = never;  ///< since when it waits for the GVL
    bool holds_gvl = false;
    /// If it does: how many wait for it, since when, and the sum of their waits before that, in ticks.
    uint64_t waiters = 0, waiters_ns = 0, past_waits = 0;
  };

  struct Thread {
    uint32_t tid = 0;
    bool is_mn = false;
    profile::LabelSetId labels{};  ///< without those of what it works on
    /// By the kernel and from here. Either may be of an absence that is over.
    Sighting walked, read;
    uint64_t unwalked_ns = 0;  ///< when it last left its CPU unwalked
    uint64_t listed_ns = 0;    ///< when a survey last found it, if it is an M:N thread
    bool is_missing = false;

    // For the wall mode.
    uint64_t due_ns = 0;    ///< up to when its samples would reach if they were laid end to end
    uint64_t advances = 0;  ///< ticks of its absences that were booked before they ended

    /// The one that was taken during this absence, if any was.
    Sighting* sighting_in(uint64_t left_ns, uint64_t end_ns);
    Sighting& latest() { return read.seen_ns > walked.seen_ns ? read : walked; }
  };

  /// The part of an absence that is yet to be booked. From `woken` on, the thread could have run.
  struct Span {
    uint64_t from, woken, until;
  };

  /// The timer found the thread on a CPU.
  virtual void book_presence(Thread& thread, const probe::RawSample& sample, targets::Target& target) = 0;
  /// `sighting` is null if the stack is not known.
  virtual void book_absence(Thread& thread, Sighting* sighting, Span span) = 0;
  /// Someone's sample lists the thread in the GVL's queue, though it last left its CPU for another reason.
  virtual void book_queued(Thread& /*thread*/, const walk_sample& /*sample*/) {}
  /// An M:N thread is on no native thread, so the kernel knows nothing of it. If it is new, it began no earlier than
  /// `earliest_ns`.
  virtual void book_parked(Thread& /*thread*/, const Sighting& /*sighting*/, uint64_t /*earliest_ns*/) {}
  virtual bool wants_parked() const { return false; }

  uint64_t ticks_in(uint64_t from, uint64_t until) const { return until > from ? until / tick_ - from / tick_ : 0; }

  const uint64_t tick_;

 private:
  using Key = std::pair<uint64_t, uint64_t>;  ///< a process, and a thread's address or its tid

  /// When to look at all of a process's threads.
  struct Survey {
    uint64_t attached_ns = 0, last_ns = 0;
    uint64_t due_ns = never, rested_ns = 0;
    bool has_sleepers = false;  ///< those that were asleep at first have been read
  };

  /// When the kernel begins to walk every thread that leaves, before the tick that follows a time.
  uint64_t next_window(uint64_t time_ns) const {
    return (time_ns / tick_ + 1) * tick_ - tick_ / WALK_TICK_WINDOW_SHARE;
  }

  Thread& thread_at(uint64_t process, uint64_t address, uint32_t tid);
  Thread* thread_on(uint64_t process, uint32_t tid);
  void note_queue(const probe::RawSample& sample, const targets::Target& target);
  void account(Thread& thread, const walk_absence& absence, uint64_t until);

  void plan_survey(uint64_t process);
  void survey(targets::Target& target, bool wants_sleepers);
  void survey_all();
  void poll_mn_threads(targets::Target& target, const ruby::ThreadList& list, uint64_t listed_ns);
  void find_sleepers(targets::Target& target, const ruby::ThreadList& list, uint64_t listed_ns);
  void read_stray(Key task);
  void read_sleeper(targets::Target& target, const ruby::Thread& seen, const walk_absence& absence);
  std::optional<Sighting> read_stack(targets::Target& target, const ruby::Thread& seen, uint32_t tid);
  void forget_the_gone();

  std::map<Key, Thread> threads_;
  absl::flat_hash_map<Key, uint64_t> addresses_;  ///< by tid
  absl::flat_hash_map<uint64_t, Survey> surveys_;
  std::set<std::pair<uint64_t, uint64_t>> agenda_;  ///< of surveys: a time and a process
  std::set<std::pair<uint64_t, Key>> strays_;       ///< tids to read, and when
  std::shared_ptr<ruby::HostWalk> walk_;
  uint64_t started_ns_ = 0, stopped_ns_ = never;
  size_t crowd_ = 256;  ///< the number of threads at which to look for those that have gone
};

}  // namespace rbpf::modes
