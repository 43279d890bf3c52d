#include "event_source.h"

#include <fmt/core.h>

#include "rbpf/base/log.h"

namespace rbpf::modes {

using namespace std::chrono_literals;

void EventSource::on_sample(const probe::RawSample& sample, targets::Target& target) {
  if (sample.header.trigger != WALK_BY_TIMER) on_event(sample, target);
}

void EventSource::on_ruby(targets::Target& target) {
  // It stays there if a read gets stuck.
  waiting_.push_back(target.id());
  if (!target.may_be_read()) return;
  try {
    cover(target);
    waiting_.pop_back();
    has_covered_ = true;
  } catch (const Error& error) {
    waiting_.pop_back();
    // A process that is on its way out fails every check.
    if (os::working_directory_of(target.pid()).empty()) return;
    const std::string_view mode = context_.options.mode->name;
    // Only the agent goes on with nothing to show.
    if (!target.identity && (target.is_root || !has_covered_)) {
      throw error.prefixed(fmt::format("cannot profile process {} in {} mode", target.pid(), mode));
    }
    context_.registry.refuse(target, error.prefixed(fmt::format("in {} mode", mode)));
  }
}

void EventSource::stop() {
  events_.set_counting(false);
  if (!waiting_.empty()) {
    log::warn(
        fmt::format("{} processes could not be read in time, and may be missing; record for longer", waiting_.size()));
  }
}

Clock::time_point EventSource::tend() {
  for (size_t count = waiting_.size(); count > 0; --count) {
    targets::Target* target = context_.registry.find_live(waiting_.front());
    waiting_.erase(waiting_.begin());
    if (target) on_ruby(*target);
  }
  return waiting_.empty() ? Clock::time_point::max() : Clock::now() + 50ms;
}

void EventSource::book(const probe::RawSample& sample, targets::Target& target, std::string_view key,
                       std::string_view value) {
  Ledger& ledger = context_.ledger;
  const auto count = static_cast<int64_t>(sample.header.occurrences);
  // The value may not outlast the reading of the stack.
  const std::string kind(value);
  ledger.add(ledger.with_label(ledger.entry_of(sample, target), key, kind), sample.header.time_ns, count,
             static_cast<int64_t>(sample.header.weight));
  ledger.note_unwalked(count - 1);
  if (count > 1 && !std::exchange(has_warned_, true)) {
    log::warn(
        fmt::format("there are too many {} to walk every stack, so they are sampled and the counts are "
                    "estimates; a higher --rate walks more",
                    context_.options.mode->name));
  }
}

}  // namespace rbpf::modes
