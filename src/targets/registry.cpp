#include "rbpf/targets/registry.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "rbpf/base/clock.h"
#include "rbpf/os/cgroup.h"

namespace rbpf::targets {

using namespace std::chrono_literals;

namespace {

Duration age_of(const Target& target) { return Clock::now() - time_at(target.announcement.start_ns); }

std::vector<uint64_t> cgroup_ids_of(const Scope& scope) {
  std::vector<uint64_t> ids(scope.cgroups.size());
  std::ranges::transform(scope.cgroups, ids.begin(), os::cgroup_id);
  return ids;
}

}  // namespace

Registry::Registry(probe::Probe& probe, std::optional<ruby::Layout> custom_layout)
    : probe_(probe), finder_(std::make_shared<ruby::Finder>(std::move(custom_layout))) {}

void Registry::add_root(pid_t pid) {
  roots_.insert(pid);
  probe_.follow(pid);
}

void Registry::discover(const Scope& scope) {
  scope_ = std::make_shared<const Scope>(scope);
  cgroup_ids_ = cgroup_ids_of(scope);
  probe_.discover(cgroup_ids_);
  next_review_ = Clock::now() + 1s;
}

Target* Registry::find(uint64_t id) {
  const auto found = targets_.find(id);
  return found == targets_.end() ? nullptr : &found->second;
}

Target* Registry::find_live(uint64_t id) {
  Target* target = find(id);
  return target && !target->has_exited ? target : nullptr;
}

void Registry::add(const walk_process_event& event) {
  const auto [entry, is_new] = targets_.try_emplace(event.process, event, probe_);
  if (!is_new) return;
  Target& target = entry->second;
  const Target* origin = find(event.origin);
  const bool is_exec = event.type == WALK_PROCESS_EXECED;
  target.parent = is_exec && origin ? origin->parent : event.origin;
  target.is_counted = is_exec && origin && origin->is_counted;
  target.is_root = is_exec ? origin && origin->is_root : !target.is_fork() && roots_.contains(target.pid());
  if (origin && target.is_fork() && origin->is_ruby()) target.share_limits_with(*origin);
  if (origin && target.is_fork()) target.identity = origin->identity;

  if (event.attached && origin && origin->vm) {
    note_ruby(target, origin->vm);
  } else if (scope_) {
    // By then most have booted, and need only one look.
    schedule(target, event.type == WALK_PROCESS_FOUND ? 0ms : 20ms);
  } else if (!target.is_fork() || !origin || origin->is_ruby()) {
    schedule(target, is_exec ? 1ms : 0ms);
  }
}

void Registry::on_event(const walk_process_event& event) {
  switch (event.type) {
    case WALK_PROCESS_EXITED:
      if (Target* target = find(event.process)) {
        target->note_exit();
        if (target->is_root || target->is_ruby()) last_exit_ = Clock::now();
      }
      break;
    case WALK_PROCESS_FREED:
      targets_.erase(event.process);
      break;
    default:
      add(event);
      if (event.type != WALK_PROCESS_EXECED) break;
      // A Ruby that runs exec may be on its way to another.
      if (const Target* before = find(event.origin); before && before->is_ruby()) last_exit_ = Clock::now();
      targets_.erase(event.origin);
  }
}

void Registry::resynchronize() {
  absl::flat_hash_set<uint64_t> followed;
  for (const walk_process_event& event : probe_.followed()) {
    followed.insert(event.process);
    add(event);
    on_event(event);
  }
  absl::erase_if(targets_, [&](const auto& entry) { return !followed.contains(entry.first); });
}

void Registry::schedule(const Target& target, Duration delay) {
  appointments_[target.id()].time = Clock::now() + delay;
}

void Registry::note_ruby(Target& target, std::shared_ptr<const ruby::Vm> vm) {
  target.kind = Target::Kind::ruby;
  target.vm = std::move(vm);
  newcomers_.push_back(target.id());
  if (!std::exchange(target.is_counted, true)) ++ruby_count_;
  if (target.identity) target.identity->ruby_version = target.vm->image->version;
  if (ruby_versions_.size() < 32) ruby_versions_.insert(target.vm->image->version);
}

std::optional<Error> Registry::look(Target& target) {
  try {
    ruby::Finder::Result found;
    target.read([&found, finder = finder_, pid = target.pid()] { found = finder->find(pid); });
    if (!std::holds_alternative<ruby::Finder::NotRuby>(found) && !admits(target)) found = ruby::Finder::NotRuby{};
    const auto* booting = std::get_if<ruby::Finder::Booting>(&found);
    target.kind = booting ? Target::Kind::booting_ruby : Target::Kind::other;
    if (booting && target.identity) target.identity->ruby_version = booting->image->version;
    if (auto* vm = std::get_if<ruby::Vm>(&found)) {
      probe_.attach(target.announcement, vm->layout().walk, vm->walk);
      note_ruby(target, std::make_shared<const ruby::Vm>(std::move(*vm)));
    }
    return std::nullopt;
  } catch (const ruby::Unsupported& error) {
    if (admits(target)) refuse(target, error);
    return error;
  } catch (const Error& error) {
    return error;
  }
}

void Registry::mark(Target& target, size_t index, const walk_mark& mark) {
  if (target.marks[index].bytecode == mark.bytecode) return;
  target.marks[index] = mark;
  walk_vm marked = target.vm->walk;
  std::ranges::copy(target.marks, marked.marks);
  probe_.attach(target.announcement, target.vm->layout().walk, marked);
  Target* parent = find(target.parent);
  if (parent && parent->vm == target.vm && !parent->marks[index].size) this->mark(*parent, index, mark);
}

void Registry::refuse(Target& target, const Error& error) {
  target.kind = Target::Kind::refused;
  target.refusal = error;
  if (on_refusal) on_refusal(target);
}

void Registry::examine(Target& target) {
  const auto is_settled = [&] { return target.vm || target.has_exited || target.kind == Target::Kind::refused; };
  const std::optional<Error> error = is_settled() || !target.may_be_read() ? std::nullopt : look(target);
  const auto made = appointments_.extract(target.id());
  if (is_settled()) return;
  Appointment next = made ? made.mapped() : Appointment{};
  const Clock::time_point now = Clock::now();
  next.failing_since = error ? std::optional(next.failing_since.value_or(now)) : std::nullopt;

  // A process in the middle of its boot, its exec or its exit can fail a check that it would pass a moment later.
  if (error && now - *next.failing_since > 50ms && admits(target)) return refuse(target, *error);
  // The dynamic linker takes a moment to map libruby. If one comes later than that, a sample tells of it.
  const bool may_be_linking =
      scope_ ? target.announcement.type == WALK_PROCESS_EXECED && age_of(target) < 2s : age_of(target) < 20ms;
  if (target.identity && !target.identity->is_selected) {
    target.kind = Target::Kind::other;
    if (target.identity->is_final()) probe_.dismiss(target.announcement);
  } else if (error || may_be_linking || !target.may_be_read() || target.is_ruby()) {
    next.time = now + std::clamp<Duration>((now - next.first_made) / (scope_ ? 2 : 8), 1ms, 1s);
    appointments_[target.id()] = next;
  } else if (scope_) {
    probe_.dismiss(target.announcement);
  }
}

void Registry::identify(Target& target) {
  Identity identity;
  const Duration age = age_of(target);
  target.read([&identity, scope = scope_, pid = target.pid()] { identity = targets::identify(observe(pid), *scope); });
  // While it boots, a server changes its directory, loads its environment and takes its title.
  if (age < 2min) identity.review_at = Clock::now() + std::max<Duration>(2 * age, 500ms);
  if (!target.identity) {
    target.identity = std::make_shared<Identity>(std::move(identity));
  } else if (identity.is_complete) {
    // Each fork has the same identity, and may be what is left after its parent has gone.
    identity.is_fork = target.identity->is_fork;
    identity.ruby_version = target.identity->ruby_version;
    *target.identity = std::move(identity);
  }
}

bool Registry::admits(Target& target) {
  if (scope_ && !target.identity) identify(target);
  return !scope_ || target.identity->is_selected;
}

void Registry::review_scope() {
  const Clock::time_point now = Clock::now();
  next_review_ = now + 1s;
  // systemd makes a service's cgroup anew at each start.
  if (std::vector<uint64_t> ids = cgroup_ids_of(*scope_); ids != cgroup_ids_) {
    cgroup_ids_ = std::move(ids);
    probe_.discover(cgroup_ids_);
  }
  for (auto& [id, target] : targets_) {
    if (!target.identity || target.has_exited || !target.may_be_read()) continue;
    const Target* parent = target.is_fork() ? find(target.parent) : nullptr;
    const bool has_own_turn = !parent || parent->has_exited || parent->identity != target.identity;
    if (has_own_turn && target.identity->review_at <= now && Clock::now() < now + 50ms) identify(target);
    if (target.identity->is_selected) {
      if (target.kind == Target::Kind::other && !appointments_.contains(id)) schedule(target, 0ms);
    } else if (target.vm || target.identity->is_final()) {
      probe_.dismiss(target.announcement);
    }
  }
}

std::vector<std::pair<std::string_view, std::string_view>> Registry::identity_of(const Target& target) const {
  if (!target.identity) return {};
  std::vector<std::pair<std::string_view, std::string_view>> labels(target.identity->labels.begin(),
                                                                    target.identity->labels.end());
  // A daemon is a fork too, of a parent that has gone.
  const auto parent = targets_.find(target.parent);
  const bool is_worker = (target.is_fork() || target.identity->is_fork) && parent != targets_.end() &&
                         parent->second.is_ruby() && !parent->second.has_exited;
  labels.emplace_back("role", is_worker ? "worker" : "master");
  labels.emplace_back("ruby_version", target.identity->ruby_version);
  return labels;
}

uint64_t Registry::live_ruby_count() const {
  return std::ranges::count_if(targets_, [](const auto& entry) { return entry.second.vm && !entry.second.has_exited; });
}

Clock::time_point Registry::examine_due() {
  if (Clock::now() >= next_review_) review_scope();
  const Clock::time_point now = Clock::now();
  std::vector<uint64_t> due;
  for (const auto& [id, appointment] : appointments_) {
    if (appointment.time <= now) due.push_back(id);
  }
  // Meanwhile samples pile up, so a crowd of processes takes several turns.
  for (auto id = due.begin(); id != due.end() && Clock::now() < now + 50ms; ++id) {
    if (Target* target = find(*id)) {
      examine(*target);
    } else {
      appointments_.erase(*id);
    }
  }
  Clock::time_point next = Clock::time_point::max();
  for (const auto& [id, appointment] : appointments_) next = std::min(next, appointment.time);
  return next;
}

std::vector<const Target*> Registry::tree_of(pid_t pid) const {
  std::vector<const Target*> tree;
  for (const auto& [id, target] : targets_) {
    auto ancestor = targets_.find(id);
    while (ancestor != targets_.end() && ancestor->second.pid() != pid)
      ancestor = targets_.find(ancestor->second.parent);
    if (ancestor != targets_.end()) tree.push_back(&target);
  }
  return tree;
}

Clock::time_point Registry::end_time() const {
  if (scope_) return Clock::time_point::max();
  bool has_survivors = false;
  for (const auto& [id, target] : targets_) {
    if (!target.has_exited && (target.is_root || target.is_ruby())) return Clock::time_point::max();
    has_survivors |= !target.has_exited;
  }
  // A survivor may be about to become a Ruby. Otherwise wait only for the CPU time that an exit takes.
  return last_exit_ + (has_survivors ? 1s : 25ms);
}

}  // namespace rbpf::targets
