#include "rbpf/resolve/address_spaces.h"

#include <algorithm>
#include <thread>

#include "rbpf/base/clock.h"

namespace rbpf::resolve {
namespace {

using namespace std::chrono_literals;

/// A reading that takes longer may be stuck, and holds up no other family's.
constexpr Duration slow = 1s;

}  // namespace

AddressSpaces::AddressSpaces(targets::Registry& registry, std::shared_ptr<probe::UnwindTables> tables)
    : registry_(registry), tables_(std::move(tables)), reader_(std::make_shared<SpaceReader>(tables_)) {}

AddressSpaces::Process& AddressSpaces::process_of(const targets::Target& target) {
  Process& process = processes_[target.id()];
  if (process.family) return process;
  const auto parent = target.is_fork() ? processes_.find(target.parent) : processes_.end();
  process.family = parent == processes_.end() ? std::make_shared<Family>() : parent->second.family;
  // What the parent has loaded since may lie where the fork has loaded something else.
  const SharedSpace space = parent == processes_.end() ? nullptr : parent->second.space;
  if (space && space->in_kernel.read_ns < target.announcement.start_ns) adopt(target.id(), process, space);
  return process;
}

const AddressSpace* AddressSpaces::of(const targets::Target& target, uint64_t time_ns) {
  const Process& process = process_of(target);
  if (!process.space) review(target, time_ns);
  return time_ns >= process.holds_since_ns ? process.space.get() : nullptr;
}

void AddressSpaces::greet(const targets::Target& target) {
  if (target.vm && !process_of(target).space) review(target, target.announcement.start_ns);
}

void AddressSpaces::review(const targets::Target& target, uint64_t time_ns, bool has_replaced_file) {
  const bool is_news = time_at(time_ns) >= process_of(target).read_at;
  if (is_news && has_replaced_file) process_of(target).has_replaced_file = true;
  if (is_news && target.vm && std::ranges::count(wanted_, target.id()) == 0) wanted_.push_back(target.id());
}

Clock::time_point AddressSpaces::tend() {
  Clock::time_point next = Clock::time_point::max();
  if (readings_.empty() && wanted_.empty()) return next;
  const Clock::time_point now = Clock::now();
  bool is_busy = false;
  for (auto entry = readings_.begin(); entry != readings_.end();) {
    Reading& reading = entry->second;
    const bool is_done = reading.space.wait_for(0s) == std::future_status::ready;
    if (is_done) finish(entry->first, reading);
    is_busy |= !is_done && now - reading.started_at < slow;
    entry = is_done ? readings_.erase(entry) : std::next(entry);
  }
  // One at a time, so that each finds the files of the one before.
  std::erase_if(wanted_, [&](uint64_t id) {
    const targets::Target* target = registry_.find_live(id);
    if (!target) return true;
    Process& process = process_of(*target);
    if (is_busy || process.family->is_being_read || readings_.contains(id)) return false;
    const Clock::time_point due = std::max(process.read_at + process.rest, process.family->rested_at);
    if (due > now) next = std::min(next, due);
    if (due <= now) start(*target, process);
    return is_busy = due <= now;
  });
  return readings_.empty() ? next : std::min(next, now + (is_busy ? 1ms : 100ms));
}

void AddressSpaces::start(const targets::Target& target, Process& process) {
  const uint64_t vm = target.vm->walk.vm;
  const auto parent = processes_.find(target.parent);
  SharedSpace last = process.space || parent == processes_.end() ? process.space : parent->second.space;
  const bool is_afresh = std::exchange(process.has_replaced_file, false);
  if (is_afresh || (last && last->in_kernel.vm != vm)) last = nullptr;
  process.read_at = Clock::now();
  process.family->is_being_read = true;
  std::packaged_task<SharedSpace()> task([reader = reader_, family = process.family, pid = target.pid(), vm, last] {
    SharedSpace space = reader->read(pid, vm, last);
    family->is_being_read = false;
    return space;
  });
  readings_[target.id()] = {task.get_future(), process.read_at, is_afresh};
  std::thread(std::move(task)).detach();
}

void AddressSpaces::finish(uint64_t id, Reading& reading) {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return;
  Process& process = found->second;
  SharedSpace space = reading.space.get();
  // A family that loads slow files without end gets about half of the time.
  const Clock::time_point now = Clock::now();
  if (now - reading.started_at > slow) process.family->rested_at = now + slow;
  const bool has_new_files = space && (!process.space || !process.space->has_files_of(*space));
  process.rest = has_new_files ? 0ms : std::clamp<Duration>(2 * process.rest, 2ms, 2s);
  if (!space) return;
  if (process.space && (reading.is_afresh || !space->has_files_of(*process.space)))
    process.holds_since_ns = space->in_kernel.read_ns;
  adopt(id, process, std::move(space));
}

void AddressSpaces::adopt(uint64_t id, Process& process, SharedSpace space) {
  tables_->set_space(id, space->in_kernel);
  process.space = std::move(space);
}

void AddressSpaces::sweep() {
  absl::erase_if(processes_, [&](const auto& entry) {
    if (registry_.find(entry.first)) return false;
    tables_->erase_space(entry.first);
    return true;
  });
  reader_->sweep();
}

}  // namespace rbpf::resolve
