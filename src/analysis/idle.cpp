#include "rbpf/analysis/idle.h"

#include <re2/re2.h>

#include "rbpf/analysis/origin.h"
#include "rbpf/profile/merge.h"

namespace rbpf::analysis {
namespace {

using namespace profile;

enum class Wait : uint8_t { none, for_input, for_event, for_time };

/// What a frame does to the question whether its thread is waiting for work.
struct Role {
  enum Kind : uint8_t { below_ruby, helper, library, foreign } kind = foreign;
  std::string_view gem;
  Wait wait = Wait::none;  ///< if it is the leaf
  bool is_server = false;
  bool fetches_work = false;
};

Role role_of(const std::string& name, const Code& code) {
  static const RE2 events(R"((.*[#.])?(sleep|stop|wait|wait2|waitpid2?|wait_for_cond|join|pop|shift|deq)"
                          R"(|select|accept|get_readers))");
  static const RE2 input(R"(.*[#.](wait_readable|read|readpartial|gets))");
  static const RE2 servers(
      "puma|unicorn|pitchfork|(phusion_)?passenger|webrick|async|sidekiq|resque|delayed(_job)?|good_job|solid_queue");
  // These wait in a query or in another gem, which anywhere else would be work.
  static const RE2 fetchers(R"(Sidekiq::.*#(retrieve_work|wait|initial_wait)|GoodJob::Notifier#wait_for_notify)"
                            R"(|ActionCable::SubscriptionAdapter::.*#listen)");
  if (code.origin == Origin::native || code.origin == Origin::kernel) return {Role::below_ruby};
  if (name == "Kernel#sleep") return {.kind = Role::helper, .wait = Wait::for_time};
  if (name == "(native thread)") return {.kind = Role::helper, .wait = Wait::for_event};
  if (code.serves_caller || (code.origin == Origin::gem && (code.category.empty() || code.gem == "timeout"))) {
    const Wait read = RE2::FullMatch(name, input) ? Wait::for_input : Wait::none;
    return {.kind = Role::helper, .wait = RE2::FullMatch(name, events) ? Wait::for_event : read};
  }
  if (code.gem.empty() || name == "<main>") return {};
  return {Role::library, code.gem, RE2::FullMatch(name, events) ? Wait::for_event : Wait::none,
          RE2::FullMatch(code.gem, servers), RE2::FullMatch(name, fetchers)};
}

/// What a stack's frames add up to.
struct Activity {
  const Role* owner = nullptr;  ///< the innermost frame that is no helper
  Wait wait = Wait::for_event;  ///< a thread with no frame has nothing to do
  bool has_one_owner = true;
  bool fetches_work = false;

  Activity calling(const Role& role) const {
    if (role.kind == Role::below_ruby) return *this;
    if (role.kind == Role::helper) return {owner, role.wait, has_one_owner, fetches_work};
    if (role.kind == Role::foreign) return {&role, Wait::none, false, false};
    // The C methods of a gem, such as NIO::Selector#select, are helpers, so this is another gem's Ruby code.
    const bool is_same = owner == nullptr || owner->gem == role.gem;
    return {&role, role.wait, has_one_owner && is_same, fetches_work || role.fetches_work};
  }

  /// A server that waits in its own code has no work in hand. Nor has a thread that one library keeps to itself,
  /// unless it reads: that may be the answer to a query.
  bool is_idle() const {
    if (fetches_work) return true;
    if (owner != nullptr && owner->is_server) return wait != Wait::none;
    return has_one_owner && wait >= Wait::for_event;
  }
};

enum class State : uint8_t { working, woken, waiting };

State state_of(const Profile& profile, LabelSetId labels) {
  static const RE2 waiting_calls(
      "futex|p?poll|p?select6?|epoll_p?wait2?|(clock_)?nanosleep|wait4|waitid|accept4?|restart_syscall");
  const auto label = [&](std::string_view key) { return profile.label(labels, key); };
  if (!label("endpoint").empty() || !label("job").empty()) return State::working;
  const std::string state = label("state");
  if (state == "blocked" || RE2::FullMatch(label("syscall"), waiting_calls)) return State::waiting;
  return state == "gvl" || state == "runnable" ? State::woken : State::working;
}

std::vector<bool> find_idle(const Profile& profile) {
  const Origins origins = find_origins(profile);
  Column<FunctionId, Role> roles(profile.functions);
  for_each_row(profile.functions, [&](FunctionId id, const Function& function) {
    roles[id] = role_of(profile.strings[function.name], origins[id]);
  });
  Column<StackId, Activity> activities(profile.stacks);
  profile.for_each_stack([&](StackId id, const Stack& stack) {
    activities[id] = activities[stack.caller].calling(roles[profile.frames[stack.leaf].function]);
  });
  Column<LabelSetId, State> states(profile.label_sets);
  for_each_row(profile.label_sets, [&](LabelSetId id, auto&) { states[id] = state_of(profile, id); });

  std::vector<bool> idle;
  for (const Sample& sample : profile.samples) {
    const Activity& activity = activities[sample.stack];
    // Work may be waiting for a thread that was woken, but not if only its timer woke it.
    const State least = activity.wait == Wait::for_time ? State::woken : State::waiting;
    idle.push_back(states[sample.labels] >= least && activity.is_idle());
  }
  return idle;
}

}  // namespace

std::optional<Profile> without_idle(const Profile& profile) {
  if (const std::string mode = profile.fact("mode"); mode != "wall" && mode != "syscalls") return std::nullopt;
  const std::vector<bool> idle = find_idle(profile);
  if (std::find(idle.begin(), idle.end(), true) == idle.end()) return std::nullopt;

  Profile busy(profile.metadata);
  Importer importer(profile, busy);
  int64_t hidden = 0;
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    if (idle[index]) hidden += profile.amount(index);
    if (!idle[index]) busy.add(importer.sample(sample), profile.values(index));
  });
  busy.metadata.facts[idle_fact] = std::to_string(hidden);
  return busy;
}

}  // namespace rbpf::analysis
