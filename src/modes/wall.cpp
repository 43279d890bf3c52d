// Wall mode: every Ruby thread gives a sample each period, on a CPU from the timer and off it from the ticks.
#include "scheduler.h"

namespace rbpf::modes {
namespace {

class WallSource final : public SchedulerSource {
 public:
  using SchedulerSource::SchedulerSource;

  profile::Metadata describe() const override {
    const profile::ValueType wall{"wall", "nanoseconds"};
    return {.sample_types = {{"samples", "count"}, wall}, .period_type = wall, .period = static_cast<int64_t>(tick_)};
  }

 private:
  void book_presence(Thread& thread, const probe::RawSample& sample, targets::Target& target) override {
    const uint64_t time = sample.header.time_ns;
    const Entry entry = context_.ledger.entry_of(sample, target);
    book(thread, entry, "running", time, 1, evened(thread, time, sample.header.weight));
  }

  void book_absence(Thread& thread, Sighting* sighting, Span span) override {
    const Entry entry = sighting ? sighting->entry : context_.ledger.with_frame({{}, thread.labels}, "(unresolved)");
    const uint64_t queued = std::clamp(sighting ? sighting->queued_ns : never, span.from, span.woken);
    const uint64_t asleep = ticks_in(span.from, queued);
    const uint64_t repaid = std::min(asleep, thread.advances);
    thread.advances -= repaid;
    const auto book_ticks = [&](std::string_view state, uint64_t end, uint64_t ticks) {
      if (ticks) book(thread, entry, state, end, ticks, evened(thread, end, ticks * tick_));
    };
    book_ticks("blocked", queued, asleep - repaid);
    book_ticks("gvl", span.woken, ticks_in(queued, span.woken));
    book_ticks("runnable", span.until, ticks_in(span.woken, span.until));
  }

  void book_queued(Thread& thread, const walk_sample& sample) override {
    const uint64_t ticks = sample.weight / tick_;
    thread.advances += ticks;
    book(thread, thread.latest().entry, "gvl", sample.time_ns, ticks, ticks * tick_);
  }

  /// It gets all of the thread's time that the kernel did not see.
  void book_parked(Thread& thread, const Sighting& sighting, uint64_t earliest_ns) override {
    if (!thread.due_ns) thread.due_ns = earliest_ns;
    if (sighting.seen_ns <= thread.due_ns) return;
    book(thread, sighting.entry, sighting.queued_ns == never ? "blocked" : "gvl", sighting.seen_ns,
         ticks_in(thread.due_ns, sighting.seen_ns), sighting.seen_ns - thread.due_ns);
  }

  bool wants_parked() const override { return true; }

  /// The timers and the ticks are not in step, so a thread's total strays from its lifetime by chance. This pulls it
  /// back, in steps too small to favour any stack.
  uint64_t evened(Thread& thread, uint64_t end_ns, uint64_t weight) const {
    const auto tick = static_cast<int64_t>(tick_);
    const auto behind = static_cast<int64_t>(end_ns - thread.due_ns - weight);
    if (thread.is_mn && thread.due_ns) return weight;
    // Further than that, samples were lost.
    if (std::abs(behind) > std::max<int64_t>(20 * tick, 200'000'000)) {
      thread.due_ns = end_ns - weight;
      return weight;
    }
    return weight + std::clamp(behind - std::clamp(behind, -2 * tick, 2 * tick), -tick / 2, tick / 2);
  }

  void book(Thread& thread, const Entry& entry, std::string_view state, uint64_t end_ns, uint64_t count,
            uint64_t weight) const {
    thread.due_ns += weight;
    context_.ledger.add(context_.ledger.with_label(entry, "state", state), end_ns, static_cast<int64_t>(count),
                        static_cast<int64_t>(weight));
  }
};

}  // namespace

std::unique_ptr<Source> make_wall_source(const Context& context) { return std::make_unique<WallSource>(context); }

}  // namespace rbpf::modes
