// Alloc mode: a sample is the allocation that takes a new page, and stands for the page's objects. The samples share
// out what the VM's own counters say was allocated.
#include <cmath>

#include "event_source.h"
#include "rbpf/ruby/probe_points.h"
#include "rota.h"

namespace rbpf::modes {
namespace {

using namespace std::chrono_literals;
using ruby::Allocators;

struct Refill {
  Entry entry;
  uint64_t time_ns = 0;
  std::shared_ptr<const Rota::Turn> turn;
  double slots = 0;
  /// Fewer than the slots if a collection took the page away. Unknown if the turn ended first.
  std::optional<double> used;

  double estimate() const { return *used * turn->scale; }
};

/// Each collection makes even a pool that is hardly used take a new page. So pages whose end was not seen are taken to
/// have been as full as the others of their pool.
void guess_use(std::vector<Refill>& refills) {
  struct Sums {
    double slots = 0, used = 0;
  };
  std::map<uint64_t, Sums> pools;
  for (const Refill& refill : refills) {
    if (!refill.used) continue;
    pools[refill.turn->address].slots += refill.slots;
    pools[refill.turn->address].used += *refill.used;
  }
  for (Refill& refill : refills) {
    const Sums& seen = pools[refill.turn->address];
    refill.used = refill.used.value_or(seen.slots > 0 ? refill.slots * seen.used / seen.slots : refill.slots);
  }
}

/// One of a VM's counters, and the samples that it has yet to be shared among.
struct Counter {
  uint64_t shared_out = 0, last_reading = 0;
  std::vector<Refill> refills;
};

struct Account {
  std::shared_ptr<const Allocators> allocators;
  std::vector<Allocators::Pool> pools;
  std::vector<Counter> counters;
  bool has_had_ractors = false;
  bool is_idle = false;
  bool is_readable = false;  ///< at the last try
  uint64_t first_read_ns = 0, last_read_ns = 0;
  Clock::time_point next_reading;
};

class AllocSource final : public EventSource {
 public:
  explicit AllocSource(const Context& context) : EventSource(context), rota_(context.probe, context.timer.rate()) {}

  profile::Metadata describe() const override {
    const profile::ValueType objects{"alloc_objects", "count"};
    return {.sample_types = {{"samples", "count"}, objects}, .period_type = objects, .period = 1};
  }

  Clock::time_point tend() override {
    if (Clock::now() >= next_review_) review(false);
    return std::min(EventSource::tend(), next_review_);
  }

  void stop() override {
    review(true);
    EventSource::stop();
    is_stopped_ = true;
    rota_.assign({});
  }

  void settle() override {
    review(true);
    for (auto& [id, account] : accounts_) share_out(id, account);
  }

 private:
  /// Enough for their sum to be close to the counter, so that scaling them favours no stack.
  static constexpr size_t batch_size = 4096;

  void cover(targets::Target& target) override {
    const auto parent = target.is_fork() ? accounts_.find(target.parent) : accounts_.end();
    std::shared_ptr<const Allocators> allocators = parent == accounts_.end() ? nullptr : parent->second.allocators;
    if (!allocators) {
      target.read([&allocators, pid = target.pid(), vm = target.vm] {
        const std::optional<os::ElfFile> file = os::ElfFile::open(os::open_mapped_file(pid, vm->code));
        if (file) allocators = std::make_shared<Allocators>(*vm, *file, os::ProcessMemory(pid));
      });
    }
    if (!allocators) return;
    Account& account = accounts_[target.id()];
    account.allocators = allocators;
    if (read(target, account)) assign_pools();
  }

  /// Returns whether the rota must hear of it.
  static bool read(targets::Target& target, Account& account) {
    const std::optional<Allocators::State> state = target.inspect(
        [allocators = account.allocators](const auto& vm, const auto& memory) { return allocators->read(vm, memory); });
    const Clock::time_point now = Clock::now();
    account.next_reading = now + 1s;
    if (state) account.counters.resize(state->counts.size());
    // Counters that run backwards are no longer the VM's.
    account.is_readable =
        state && std::ranges::equal(state->counts, account.counters, std::greater_equal(), {}, &Counter::last_reading);
    if (!account.is_readable) return false;
    const bool was_idle = std::exchange(account.is_idle, true);
    for (size_t i = 0; i < state->counts.size(); ++i) {
      Counter& counter = account.counters[i];
      account.is_idle &= counter.last_reading == state->counts[i];
      counter.last_reading = state->counts[i];
      if (!account.first_read_ns) counter.shared_out = counter.last_reading;
    }
    account.last_read_ns = now.time_since_epoch().count();
    if (!account.first_read_ns) account.first_read_ns = account.last_read_ns;
    account.has_had_ractors |= state->has_ractors;
    return std::exchange(account.pools, state->pools) != state->pools || account.is_idle != was_idle;
  }

  void review(bool reads_all) {
    const Clock::time_point now = Clock::now();
    next_review_ = now + 200ms;
    bool has_changed = false;
    for (auto entry = accounts_.begin(); entry != accounts_.end();) {
      auto& [id, account] = *entry;
      targets::Target* target = context_.registry.find_live(id);
      const bool is_due = reads_all || account.next_reading <= now;
      if (target && account.allocators && is_due && !is_stopped_) has_changed |= read(*target, account);
      // It is worth waiting for a reading that covers them.
      const size_t limit = Duration(account.last_read_ns) >= now.time_since_epoch() ? batch_size : 16 * batch_size;
      const auto is_full = [&](const Counter& counter) { return counter.refills.size() >= limit; };
      if (!target || std::ranges::any_of(account.counters, is_full)) share_out(id, account);
      has_changed |= !target;
      entry = target ? std::next(entry) : accounts_.erase(entry);
    }
    if (has_changed && !is_stopped_) assign_pools();
  }

  void assign_pools() {
    std::vector<Rota::Pool> pools;
    for (const auto& [id, account] : accounts_) {
      const targets::Target* target = context_.registry.find_live(id);
      if (!target) continue;
      const auto freelist = static_cast<uint32_t>(target->vm->layout().page_freelist);
      for (const Allocators::Pool& pool : account.pools) {
        pools.push_back({{pool.page, pool.slot_size, freelist}, target->vm->walk.vm, account.is_idle});
      }
    }
    if (!context_.options.is_trial) rota_.assign(pools);
  }

  /// A fork has its parent's addresses, so its samples may come before it has been looked at.
  Account* account_of(const targets::Target& target) {
    if (const auto own = accounts_.find(target.id()); own != accounts_.end()) return &own->second;
    const auto parent = accounts_.find(target.parent);
    if (!target.is_fork() || parent == accounts_.end()) return nullptr;
    const Account& model = parent->second;
    return &(accounts_[target.id()] = {model.allocators, model.pools, std::vector<Counter>(model.counters.size())});
  }

  void on_event(const probe::RawSample& sample, targets::Target& target) override {
    const walk_sample& header = sample.header;
    Refill refill{{}, header.time_ns, rota_.turn(header.detail >> 16), static_cast<double>(header.detail & 0xffff)};
    Account* account = account_of(target);
    if (!account || !refill.turn) return context_.ledger.add_lost(header.occurrences, 0);
    const auto pool = std::ranges::find(account->pools, refill.turn->address, &Allocators::Pool::page);
    if (pool == account->pools.end()) return context_.ledger.add_lost(header.occurrences, 0);
    std::vector<Refill>& refills = account->counters[pool->counter].refills;
    account->next_reading = {};
    // Pools take turns, so the same pool's last page is near the end if it matters.
    const auto recent = std::span(refills).last(std::min<size_t>(refills.size(), 256));
    const auto last = std::find_if(recent.rbegin(), recent.rend(),
                                   [&](const Refill& one) { return one.turn->address == pool->page; });
    if (last != recent.rend() && !last->used) {
      if (!header.occurrences) last->used = std::max(last->slots - refill.slots, 1.0);
      if (header.occurrences && last->turn == refill.turn) last->used = last->slots;
    }
    if (!header.occurrences) return;
    refill.entry = context_.ledger.entry_of(sample, target);
    refills.push_back(std::move(refill));
  }

  void share_out(uint64_t id, Account& account) {
    Ledger& ledger = context_.ledger;
    // Past this, the objects are more likely those of an allocator that was not watched, such as a short-lived
    // Ractor's.
    const double highest_factor = account.has_had_ractors ? 1.1 : 3;
    // While a process lives, a later reading will count what this one has not.
    const uint64_t end_ns = context_.registry.find_live(id) && account.is_readable ? UINT64_MAX : account.last_read_ns;
    const auto is_counted = [&](const Refill& one) {
      return one.time_ns > account.first_read_ns && one.time_ns <= end_ns;
    };
    for (Counter& counter : account.counters) {
      guess_use(counter.refills);
      const uint64_t before = std::exchange(counter.shared_out, std::max(counter.shared_out, counter.last_reading));
      const double counted = std::min(static_cast<double>(counter.shared_out - before), 1e12);
      double estimated = 0;
      for (const Refill& refill : counter.refills) estimated += is_counted(refill) ? refill.estimate() : 0;
      const double factor = estimated > 0 ? std::min(counted / estimated, highest_factor) : 0;
      // What came before the first reading or after the last is as far off as the rest, if that much can be told.
      const bool is_telling = std::ranges::count_if(counter.refills, is_counted) >= 100;
      for (const Refill& refill : std::exchange(counter.refills, {})) {
        const double objects = refill.estimate() * (is_telling || is_counted(refill) ? factor : 1);
        ledger.add(refill.entry, refill.time_ns, 1, std::llround(objects));
        if (account.first_read_ns && refill.time_ns > end_ns) counter.shared_out += std::llround(objects);
      }
      const int64_t rest = std::llround(counted - estimated * factor);
      if (const targets::Target* target = context_.registry.find(id); target && rest > 0) {
        ledger.add(ledger.with_frame(ledger.entry_of(*target), "(unsampled)"), account.last_read_ns, 0, rest);
      }
    }
  }

  Rota rota_;
  std::map<uint64_t, Account> accounts_;
  Clock::time_point next_review_;
  bool is_stopped_ = false;
};

}  // namespace

std::unique_ptr<Source> make_alloc_source(const Context& context) { return std::make_unique<AllocSource>(context); }

}  // namespace rbpf::modes
