// GVL mode: each sample of the GVL's holder stands for a period of every thread that waits for it.
#include "scheduler.h"

namespace rbpf::modes {
namespace {

class GvlSource final : public SchedulerSource {
 public:
  using SchedulerSource::SchedulerSource;

  profile::Metadata describe() const override {
    const profile::ValueType delay{"delay", "nanoseconds"};
    return {.sample_types = {{"samples", "count"}, delay}, .period_type = delay, .period = static_cast<int64_t>(tick_)};
  }

  /// Most of what the kernel samples is no one's delay.
  void on_loss(uint64_t count, uint64_t /*weight*/) override { context_.ledger.add_lost(count, 0); }

 private:
  void book_presence(Thread& /*thread*/, const probe::RawSample& sample, targets::Target& target) override {
    const walk_sample& header = sample.header;
    const uint64_t waiters = header.detail >> WALK_WAITERS_SHIFT;
    if (!(header.detail & WALK_HOLDS_GVL) || waiters == 0) return;
    book(context_.ledger.entry_of(sample, target), header.time_ns, waiters, header.weight);
  }

  /// A holder that is preempted, or that blocks in C, keeps the others waiting too.
  void book_absence(Thread& /*thread*/, Sighting* sighting, Span span) override {
    if (!sighting || !sighting->holds_gvl) return;
    const uint64_t ticks = ticks_in(std::max(span.from, sighting->waiters_ns), span.until);
    book(sighting->entry, span.until, std::exchange(sighting->past_waits, 0) + sighting->waiters * ticks, tick_);
  }

  void book(const Entry& entry, uint64_t time_ns, uint64_t waits, uint64_t period) const {
    context_.ledger.add(entry, time_ns, static_cast<int64_t>(waits), static_cast<int64_t>(waits * period));
  }
};

}  // namespace

std::unique_ptr<Source> make_gvl_source(const Context& context) { return std::make_unique<GvlSource>(context); }

}  // namespace rbpf::modes
