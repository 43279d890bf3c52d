#include "scheduler.h"

#include <fmt/core.h>

#include <algorithm>

#include "rbpf/base/clock.h"
#include "rbpf/base/log.h"
#include "rbpf/os/process.h"

namespace rbpf::modes {
namespace {

uint64_t own_cpu_ns() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

uint8_t status_of(const walk_sample& sample) { return sample.detail >> WALK_STATUS_SHIFT; }

Error no_gvl(const targets::Target& target) {
  return {fmt::format("cannot find the GVL of process {}", target.pid()),
          "use --mode cpu, and report this with the output of `ruby -v`"};
}

}  // namespace

SchedulerSource::SchedulerSource(const Context& context) : Source(context), tick_(context.timer.period().count()) {}

SchedulerSource::Sighting* SchedulerSource::Thread::sighting_in(uint64_t left_ns, uint64_t end_ns) {
  for (Sighting* sighting : {&read, &walked}) {
    if (sighting->seen_ns >= left_ns && sighting->seen_ns <= end_ns) return sighting;
  }
  return nullptr;
}

void SchedulerSource::start() {
  for (const auto& [id, target] : context_.registry.all()) {
    if (target.is_root && target.vm && !target.vm->walk.gvl_queue) throw no_gvl(target);
  }
  started_ns_ = now_ns();
  context_.probe.set_tick(Duration(tick_));
}

void SchedulerSource::stop() {
  if (stopped_ns_ != never) return;
  survey_all();
  stopped_ns_ = now_ns();
  context_.probe.set_tick({});
}

SchedulerSource::Thread& SchedulerSource::thread_at(uint64_t process, uint64_t address, uint32_t tid) {
  Thread& thread = threads_[{process, address}];
  // A new thread may have the address of one that has ended.
  if (thread.tid != tid && !thread.is_mn) thread = {};
  thread.tid = tid;
  if (tid) addresses_[{process, tid}] = address;
  return thread;
}

SchedulerSource::Thread* SchedulerSource::thread_on(uint64_t process, uint32_t tid) {
  const auto address = addresses_.find(Key{process, tid});
  const auto thread = address == addresses_.end() ? threads_.end() : threads_.find({process, address->second});
  return thread == threads_.end() ? nullptr : &thread->second;
}

void SchedulerSource::on_sample(const probe::RawSample& sample, targets::Target& target) {
  const walk_sample& header = sample.header;
  if (!target.vm || !target.vm->walk.gvl_queue || !started_ns_) return;
  const ruby::Layout& layout = target.vm->layout();
  const bool is_ruby = header.thread && header.activity != WALK_EXITING;
  const bool is_mn = is_ruby && ruby::is_mn(layout, status_of(header));
  // A native thread with no Ruby thread may be one that carries M:N threads.
  if (wants_parked() && layout.has_mn_threads && (is_mn || !header.thread)) plan_survey(target.id());
  if (!is_ruby) {
    // Its address and its native thread may both be used again.
    threads_.erase({target.id(), header.thread});
    return;
  }

  Thread& thread = thread_at(target.id(), header.thread, header.tid);
  thread.is_mn = is_mn;
  thread.labels = context_.ledger.labels_of(header, target);
  if (header.trigger == WALK_BY_TIMER) {
    book_presence(thread, sample, target);
  } else {
    const bool holds_gvl = header.detail & WALK_HOLDS_GVL;
    const bool awaits_gvl = !holds_gvl && ruby::awaits_gvl(layout, status_of(header), header.detail & WALK_IS_QUEUED);
    thread.walked = {.entry = context_.ledger.entry_of(sample, target),
                     .seen_ns = header.time_ns,
                     .queued_ns = awaits_gvl ? 0 : never,
                     .holds_gvl = holds_gvl,
                     .waiters = header.detail >> WALK_WAITERS_SHIFT};
    // It may be stuck there, in the first request that rbpf sees.
    if (thread.walked.entry.lacks_context) {
      strays_.emplace(0, Key{target.id(), header.tid});
    }
  }
  note_queue(sample, target);
}

// Neither a holder that is off its CPU nor, since Ruby 3.3, a thread that another one wakes runs when the queue
// changes.
void SchedulerSource::note_queue(const probe::RawSample& sample, const targets::Target& target) {
  const walk_sample& header = sample.header;
  for (const walk_note& note : sample.notes) {
    if (note.subject != WALK_ABOUT_GVL) continue;
    if (const auto holder = threads_.find({target.id(), note.words[0]}); holder != threads_.end()) {
      Sighting& held = holder->second.latest();
      held.past_waits +=
          held.waiters * ticks_in(std::max({held.waiters_ns, held.seen_ns, held.booked_ns}), header.time_ns);
      held.waiters = header.detail >> WALK_WAITERS_SHIFT;
      held.waiters_ns = std::max(held.waiters_ns, header.time_ns);
    }
    if (!target.vm->layout().has_mn_threads) continue;
    for (const uint64_t node : std::span(note.words).subspan(1, note.length)) {
      auto waiter = threads_.upper_bound({target.id(), node});
      if (waiter == threads_.begin()) continue;
      auto& [key, thread] = *--waiter;
      const bool is_inside = key.first == target.id() && node - key.second < target.vm->layout().walk.thread_name;
      const bool is_current =
          thread.latest().seen_ns > thread.unwalked_ns && thread.unwalked_ns + 2 * tick_ < header.time_ns;
      if (!is_inside || !is_current || thread.is_mn || thread.latest().queued_ns != never) continue;
      if (header.trigger != WALK_BY_TIMER) {
        thread.latest().queued_ns = header.time_ns;
      } else if (header.detail & WALK_HOLDS_GVL) {
        book_queued(thread, header);
      }
    }
  }
}

void SchedulerSource::on_absence(const walk_absence& absence) {
  Thread* thread = thread_on(absence.process, absence.tid);
  if (!thread) return;
  if (absence.type == WALK_THREAD_RESUMED) return account(*thread, absence, absence.end_ns);
  thread->unwalked_ns = absence.left_ns;
  strays_.emplace(next_window(absence.left_ns), Key{absence.process, absence.tid});
}

void SchedulerSource::account(Thread& thread, const walk_absence& absence, uint64_t until) {
  Sighting* sighting = thread.sighting_in(absence.left_ns, until);
  const uint64_t from = std::max(absence.left_ns, sighting ? sighting->booked_ns : 0);
  until = std::min(until, stopped_ns_);
  if (until <= from) return;
  book_absence(thread, sighting, {from, std::clamp(absence.woken_ns ? absence.woken_ns : until, from, until), until});
  if (sighting) sighting->booked_ns = until;
}

void SchedulerSource::on_ruby(targets::Target& target) {
  if (!target.vm->walk.gvl_queue) {
    if (!target.is_fork()) log::warn(no_gvl(target).what());
    return;
  }
  // A fork begins with one thread, which the kernel sees from its start.
  const bool is_seen = target.announcement.attached && target.is_fork() && target.announcement.start_ns > started_ns_;
  surveys_[target.id()] = {.attached_ns = now_ns(), .last_ns = now_ns(), .has_sleepers = is_seen};
  if (!is_seen) plan_survey(target.id());
}

void SchedulerSource::plan_survey(uint64_t process) {
  const auto found = surveys_.find(process);
  if (found == surveys_.end() || found->second.due_ns != never) return;
  found->second.due_ns = found->second.rested_ns;
  agenda_.emplace(found->second.due_ns, process);
}

Clock::time_point SchedulerSource::tend() {
  if (stopped_ns_ != never) return Clock::time_point::max();
  const uint64_t now = now_ns();
  while (!strays_.empty() && strays_.begin()->first <= now) read_stray(strays_.extract(strays_.begin()).value().second);
  while (!agenda_.empty() && agenda_.begin()->first <= now) {
    const uint64_t process = agenda_.extract(agenda_.begin()).value().second;
    targets::Target* target = context_.registry.find_live(process);
    if (!target) continue;
    surveys_[process].due_ns = never;
    survey(*target, !surveys_[process].has_sleepers);
  }
  if (threads_.size() + surveys_.size() > crowd_) forget_the_gone();
  const uint64_t next =
      std::min(strays_.empty() ? never : strays_.begin()->first, agenda_.empty() ? never : agenda_.begin()->first);
  return next == never ? Clock::time_point::max() : time_at(next);
}

void SchedulerSource::survey(targets::Target& target, bool wants_sleepers) {
  const uint64_t start = now_ns();
  const uint64_t used = own_cpu_ns();
  const ruby::ThreadList list = target
                                    .inspect([](const ruby::Vm& vm, const os::Memory& memory) {
                                      return std::optional(ruby::list_threads(vm, memory));
                                    })
                                    .value_or(ruby::ThreadList{});
  if (wants_parked()) poll_mn_threads(target, list, start);
  if (wants_sleepers) find_sleepers(target, list, start);

  Survey& plan = surveys_[target.id()];
  plan.has_sleepers |= wants_sleepers && list.is_complete && target.may_be_read();
  const bool is_wanted =
      !plan.has_sleepers || (wants_parked() && std::ranges::any_of(list.threads, &ruby::Thread::is_mn));
  // Parked threads can only be polled, which may take a hundredth of a core. Looking for them takes a thousandth.
  const uint64_t cost = own_cpu_ns() - used;
  const uint64_t longest_rest = std::max<uint64_t>(1'000'000'000, 10 * cost);
  plan.last_ns = start;
  plan.rested_ns = start + std::max(tick_, std::min(cost * (is_wanted ? 100 : 1000), longest_rest));
  if (is_wanted) plan_survey(target.id());
}

void SchedulerSource::poll_mn_threads(targets::Target& target, const ruby::ThreadList& list, uint64_t listed_ns) {
  for (const ruby::Thread& seen : list.threads) {
    if (!seen.is_mn) continue;
    const std::optional<Sighting> sighting = seen.is_parked ? read_stack(target, seen, 0) : std::nullopt;
    Thread& thread = threads_[{target.id(), seen.address}];
    thread.is_mn = true;
    thread.listed_ns = listed_ns;
    if (sighting) book_parked(thread, *sighting, surveys_[target.id()].last_ns);
  }
  // Another may get the address of one that has ended.
  auto entry = list.is_complete ? threads_.lower_bound({target.id(), 0}) : threads_.end();
  while (entry != threads_.end() && entry->first.first == target.id()) {
    entry = entry->second.is_mn && entry->second.listed_ns != listed_ns ? threads_.erase(entry) : std::next(entry);
  }
}

void SchedulerSource::find_sleepers(targets::Target& target, const ruby::ThreadList& list, uint64_t listed_ns) {
  probe::Probe& probe = context_.probe;
  const std::map<pid_t, pid_t> tids = os::tasks_by_own_id(target.pid());
  for (const ruby::Thread& seen : list.threads) {
    const auto found = tids.find(seen.tid);
    if (found == tids.end()) continue;
    const uint32_t tid = found->second;
    std::optional<walk_absence> absence = probe.absence_of(target.id(), tid);
    if (const auto task = absence ? std::nullopt : os::read_task(target.pid(), found->second);
        task && task->state != 'R') {
      probe.presume({.tid = tid, .process = target.id(), .left_ns = surveys_[target.id()].attached_ns});
      absence = probe.absence_of(target.id(), tid);
    }
    if (!absence || !absence->left_ns || absence->left_ns > listed_ns) continue;
    if (!thread_at(target.id(), seen.address, tid).sighting_in(absence->left_ns, never))
      read_sleeper(target, seen, *absence);
  }
}

void SchedulerSource::survey_all() {
  std::vector<uint64_t> processes;
  for (const auto& [process, plan] : surveys_) processes.push_back(process);
  for (const uint64_t process : processes) {
    targets::Target* target = context_.registry.find_live(process);
    if (target) survey(*target, true);
  }
}

void SchedulerSource::read_stray(Key task) {
  targets::Target* target = context_.registry.find(task.first);
  const auto address = addresses_.find(task);
  const std::optional<walk_absence> absence = context_.probe.absence_of(task.first, task.second);
  if (!target || address == addresses_.end() || !absence || !absence->left_ns) return;
  const auto seen = target->inspect([thread = address->second](const ruby::Vm& vm, const os::Memory& memory) {
    return ruby::read_thread(vm, memory, thread);
  });
  if (seen) read_sleeper(*target, *seen, *absence);
  // It may have begun a long sleep, of which the kernel will say no more.
  Thread* thread = thread_on(task.first, task.second);
  const uint64_t now = now_ns();
  if (thread && !thread->sighting_in(absence->left_ns, never) && now - absence->left_ns < 100 * tick_) {
    strays_.emplace(next_window(now + tick_ / 2), task);
  }
}

void SchedulerSource::read_sleeper(targets::Target& target, const ruby::Thread& seen, const walk_absence& absence) {
  // The end of the absence that was read last may still be in the ring.
  const bool is_early = time_at(absence.left_ns) > context_.probe.drained_until();
  if (is_early && thread_at(target.id(), seen.address, absence.tid).read.seen_ns) return;
  std::optional<Sighting> sighting = read_stack(target, seen, absence.tid);
  const std::optional<walk_absence> after = context_.probe.absence_of(absence.process, absence.tid);
  if (!sighting || !after || after->left_ns != absence.left_ns) return;
  Thread& thread = thread_at(target.id(), seen.address, absence.tid);
  if (const Sighting* earlier = thread.sighting_in(absence.left_ns, never)) sighting->booked_ns = earlier->booked_ns;
  thread.is_mn = seen.is_mn;
  thread.read = *sighting;
}

std::optional<SchedulerSource::Sighting> SchedulerSource::read_stack(targets::Target& target, const ruby::Thread& seen,
                                                                     uint32_t tid) {
  std::optional<Sighting> sighting;
  // The first walk may only show which methods are to be marked.
  for (int attempt = 0; attempt < 2 && (!sighting || sighting->entry.lacks_context); ++attempt) {
    // A read that gets stuck keeps the walk.
    std::shared_ptr<ruby::HostWalk> walk = std::exchange(walk_, nullptr);
    if (!walk) walk = std::make_shared<ruby::HostWalk>(context_.max_depth, ruby::keys_of(context_.options.tags));
    auto stack = target.inspect(
        [walk, seen, id = target.id(), marks = target.marks](const ruby::Vm& vm, const os::Memory& memory) {
          const auto holds_still = [&] { return !seen.is_parked || ruby::is_parked(vm, memory, seen.address); };
          auto taken =
              holds_still() ? std::optional(walk->take(vm, memory, id, seen.ec, seen.holds_gvl, marks)) : std::nullopt;
          return holds_still() ? taken : std::nullopt;
        });
    walk_ = std::move(walk);
    if (!stack || stack->header.thread != seen.address || stack->header.activity == WALK_EXITING) return std::nullopt;

    walk_sample& header = stack->header;
    header.tid = tid;
    if (!header.thread_name[0] && tid) {
      const std::string name = os::read_task(target.pid(), static_cast<pid_t>(tid)).value_or(os::Task{}).name;
      header.thread_name[name.copy(header.thread_name, sizeof header.thread_name - 1)] = 0;
    }
    const probe::RawSample sample{header, stack->frames, stack->notes};
    context_.resolver.update(sample);
    threads_[{target.id(), seen.address}].labels = context_.ledger.labels_of(header, target);
    sighting = {.entry = context_.ledger.entry_of(sample, target),
                .seen_ns = header.time_ns,
                .queued_ns = seen.awaits_gvl ? 0 : never,
                .holds_gvl = seen.holds_gvl,
                .waiters = seen.gvl_waiters};
  }
  return sighting;
}

void SchedulerSource::settle() {
  if (stopped_ns_ == never) survey_all();
  forget_the_gone();
  const uint64_t now = now_ns();
  context_.probe.note_settled(now);
  for (auto& [key, thread] : threads_) {
    const std::optional<walk_absence> absence = context_.probe.absence_of(key.first, thread.tid);
    // With no stack for it, the kernel's may be on its way.
    if (absence && absence->left_ns && thread.sighting_in(absence->left_ns, now) &&
        thread_on(key.first, thread.tid) == &thread) {
      account(thread, *absence, now);
    }
  }
}

// Only what had gone by the last call is forgotten, since the ring may still hold its last absence.
void SchedulerSource::forget_the_gone() {
  const auto has_gone = [&](uint64_t process) { return !context_.registry.find(process); };
  absl::erase_if(surveys_, [&](const auto& entry) { return has_gone(entry.first); });
  for (auto entry = threads_.begin(); entry != threads_.end();) {
    auto& [key, thread] = *entry;
    const auto plan = surveys_.find(key.first);
    const bool is_listed = plan != surveys_.end() && thread.listed_ns >= plan->second.last_ns;
    const bool is_there =
        is_listed || (thread_on(key.first, thread.tid) == &thread && context_.probe.absence_of(key.first, thread.tid));
    const bool was_missing = std::exchange(thread.is_missing, !is_there);
    entry = has_gone(key.first) || (was_missing && !is_there) ? threads_.erase(entry) : std::next(entry);
  }
  absl::erase_if(addresses_, [&](const auto& entry) {
    const auto thread = threads_.find({entry.first.first, entry.second});
    return thread == threads_.end() || thread->second.tid != entry.first.second;
  });
  crowd_ = 256 + (threads_.size() + surveys_.size()) * 5 / 4;
}

void SchedulerSource::carry_over(profile::Importer& importer) {
  for (auto& [key, thread] : threads_) {
    thread.labels = importer.labels(thread.labels);
    for (Entry* entry : {&thread.walked.entry, &thread.read.entry}) {
      entry->stack.id = importer.stack(entry->stack.id);
      entry->labels = importer.labels(entry->labels);
    }
  }
}

}  // namespace rbpf::modes
