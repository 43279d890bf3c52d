// CPU mode: each sample of the timers stands for their period.
#include "rbpf/base/clock.h"
#include "rbpf/modes/source.h"

namespace rbpf::modes {
namespace {

using namespace std::chrono_literals;

class CpuSource final : public Source {
 public:
  using Source::Source;

  profile::Metadata describe() const override {
    const profile::ValueType cpu{"cpu", "nanoseconds"};
    return {.sample_types = {{"samples", "count"}, cpu}, .period_type = cpu, .period = context_.timer.period().count()};
  }

  void on_sample(const probe::RawSample& raw, targets::Target& target) override {
    const walk_sample& sample = raw.header;
    Ledger& ledger = context_.ledger;
    if (sample.activity == WALK_NEW_CODE && !target.vm && Clock::now() - time_at(sample.time_ns) > 1500ms) {
      target.was_missed = os::working_directory_of(target.pid()).empty();
    }
    if (target.was_missed) return ledger.add_lost(1, sample.weight);

    auto& [early_count, early_weight] = target.before_ruby;
    if (!target.vm) {
      // Only a Ruby's time is shown, but this may turn out to be one's start-up.
      if (Duration(sample.time_ns - target.announcement.start_ns) < 5s) {
        ++early_count;
        early_weight += static_cast<int64_t>(sample.weight);
      }
      return;
    }

    const Entry entry = ledger.entry_of(raw, target);
    ledger.add(entry, sample.time_ns, 1, static_cast<int64_t>(sample.weight));
    if (early_count > 0) {
      ledger.add(ledger.with_frame({{}, entry.labels}, "(process start)"), sample.time_ns,
                 std::exchange(early_count, 0), std::exchange(early_weight, 0));
    }
  }
};

}  // namespace

std::unique_ptr<Source> make_cpu_source(const Context& context) { return std::make_unique<CpuSource>(context); }

}  // namespace rbpf::modes
