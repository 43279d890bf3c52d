#include "rbpf/targets/target.h"

namespace rbpf::targets {
namespace {

// Reading one target may take a third of rbpf's time, after a burst that covers a real application's deepest stack.
constexpr int rest_factor = 3;
constexpr Duration longest_rest = std::chrono::milliseconds(750);

}  // namespace

std::optional<ruby::Method> Target::recognize(const ruby::Sighting& sighting, ruby::NameStyle style) {
  const Clock::time_point start = Clock::now();
  if (!vm || has_exited || *busy || rested_at_ > start + longest_rest) return std::nullopt;

  std::optional<ruby::Method> method;
  std::shared_ptr<const os::ProcessMemory> memory = memory_;
  try {
    watchdog::guard(busy, [&method, &memory, own_vm = vm, own_pid = pid(), sighting, style] {
      // Opened late, it may be that of a later program with this pid. No witness would match that one.
      if (!memory) memory = std::make_shared<os::ProcessMemory>(own_pid);
      method = ruby::recognize(*own_vm, *memory, sighting, style);
    });
  } catch (const Error&) {
    return std::nullopt;
  }
  memory_ = std::move(memory);
  rested_at_ = std::max(rested_at_, start) + (Clock::now() - start) * rest_factor;
  return method;
}

void Target::note_exit() {
  has_exited = true;
  memory_.reset();
}

}  // namespace rbpf::targets
