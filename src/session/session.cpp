#include "rbpf/session/session.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>
#include <poll.h>

#include <algorithm>

#include "app_root.h"
#include "rbpf/base/log.h"
#include "rbpf/modes/source.h"
#include "rbpf/resolve/native_frames.h"

namespace rbpf::session {

using namespace std::chrono_literals;

class Session::Pipeline final : public probe::Listener {
 public:
  explicit Pipeline(const Options& options)
      : sampling_(options.sampling),
        probe_({sampling_.mode->trigger, options.follow_children, options.max_depth,
                static_cast<uint32_t>(modes::Timer::affordable_rate(options.rate)),
                options.scope ? std::optional<uint32_t>(options.scope->cgroups.size()) : std::nullopt,
                ruby::keys_of(sampling_.tags), options.native}),
        registry_(probe_, options.layout),
        resolver_(registry_, options.names),
        ledger_(registry_, resolver_, sampling_.tags, options.timeline),
        timer_(probe_, options.rate),
        source_(sampling_.mode->make({sampling_, probe_, registry_, resolver_, ledger_, timer_, options.max_depth})) {
    if (options.native) resolver_.weave_in(native_.emplace(registry_, probe_.unwind_tables()));
    if (options.scope) registry_.discover(*options.scope);
  }

  void start(std::span<const pid_t> pids, bool expects_ruby) {
    for (const pid_t pid : pids) registry_.add_root(pid);
    const Clock::time_point limit = Clock::now() + 3s;
    watchdog::run([&] {
      drain_all();
      while (registry_.examine_due() <= Clock::now() && Clock::now() < limit) {
      }
    });
    if (native_) native_->prepare(registry_);
    open_profile();
    timer_.start();
    watchdog::run([&] {
      source_->start();
      greet_newcomers();
    });
    if (expects_ruby) {
      // A process that was started a moment ago may still be a shell or a version manager's shim.
      const Clock::time_point patience = Clock::now() + 1s;
      for (const pid_t pid : pids) await_ruby(pid, patience);
    }
    registry_.on_refusal = [this](const targets::Target& target) { report_refusal(target); };
    for (const auto& [id, target] : registry_.all()) {
      if (target.refusal) report_refusal(target);
    }
  }

  Outcome run_until(Clock::time_point deadline, std::span<const int> fds) {
    std::vector<pollfd> events{{probe_.fd(), POLLIN, 0}};
    for (const int fd : fds) events.push_back({fd, POLLIN, 0});
    Outcome outcome{};
    watchdog::run([&] { outcome = loop(deadline, events); });
    return outcome;
  }

  profile::Profile rotate() {
    watchdog::run([&] {
      drain_all();
      keep_house();
      source_->settle();
    });
    profile::Profile finished = std::move(*profile_);
    profile::Metadata& metadata = finished.metadata;
    metadata.duration = stopped_at_.value_or(Clock::now()) - opened_at_;
    for (const auto& [name, value] : window_stats()) {
      metadata.facts[name] = std::to_string(value);
      past_[name] += value;
    }
    metadata.facts["processes"] = std::to_string(registry_.ruby_count());
    metadata.facts["version"] = RBPF_VERSION;
    metadata.facts["ruby_version"] = absl::StrJoin(registry_.ruby_versions(), ",");
    if (const auto root = find_app_root(finished, working_directory_)) metadata.facts["app_root"] = *root;
    open_profile();
    profile::Importer importer(finished, *profile_);
    source_->carry_over(importer);
    return finished;
  }

  void stop() {
    timer_.stop();
    watchdog::run([&] {
      drain_all();
      source_->stop();
    });
    stopped_at_ = Clock::now();
  }

  Stats stats() const {
    Stats stats = window_stats();
    for (const auto& [name, value] : past_) stats[name] += value;
    const auto set = [&](const char* name, auto value) { stats[name] = static_cast<int64_t>(value); };
    set("processes", registry_.ruby_count());
    set("live_processes", registry_.live_ruby_count());
    set("refused_processes", refusals_);
    set("unfollowed_processes", counters_.unfollowed_processes);
    set("lost_process_events", counters_.lost_events);
    set("methods_read", resolver_.methods_read());
    if (native_) set("native_table_bytes", native_->table_bytes());
    set("wakeups", wakeups_);
    set("rate_hz", timer_.rate());
    return stats;
  }

  void on_sample(const probe::RawSample& sample) override {
    const walk_sample& header = sample.header;
    resolver_.update(sample);
    if (header.type == WALK_SAMPLE_PART) return;
    targets::Target* target = registry_.find(header.process);
    if (!target) return source_->on_loss(header.occurrences, header.weight);
    if (header.activity == WALK_NEW_CODE) registry_.examine(*target);
    source_->on_sample(sample, *target);
  }

  void on_absence(const walk_absence& absence) override { source_->on_absence(absence); }
  void on_native_stack(const probe::RawNativeStack& stack) override { native_->update(stack); }
  void on_process(const walk_process_event& event) override { registry_.on_event(event); }

 private:
  Outcome loop(Clock::time_point deadline, std::vector<pollfd>& events) {
    for (;;) {
      const bool is_behind = probe_.drain(*this);
      const Clock::time_point next_examination = registry_.examine_due();
      greet_newcomers();
      const Clock::time_point next_reading = native_ ? native_->spaces().tend() : Clock::time_point::max();
      const Clock::time_point next_look = std::min({next_examination, next_reading, source_->tend()});
      const Clock::time_point now = Clock::now();
      if (now >= next_housekeeping_) keep_house();
      const Clock::time_point end = is_behind ? Clock::time_point::max() : registry_.end_time();
      if (now >= end) return Outcome::all_exited;
      if (now >= deadline) return Outcome::deadline;

      // The kernel wakes this for all that is pressing, so the timer can be slow.
      const Duration wait = is_behind ? 0s : std::max(std::min({deadline, next_look, end, now + 1s}), now) - now;
      const timespec timeout{wait / 1s, (wait % 1s).count()};
      ppoll(events.data(), events.size(), &timeout, nullptr);
      wakeups_ += is_behind ? 0 : 1;
      if (std::any_of(events.begin() + 1, events.end(), [](pollfd event) { return event.revents != 0; })) {
        return Outcome::readable;
      }
    }
  }

  void greet_newcomers() {
    while (!registry_.newcomers().empty()) {
      targets::Target* target = registry_.find_live(registry_.newcomers().back());
      registry_.newcomers().pop_back();
      if (!target) continue;
      const bool needs_storage =
          std::ranges::any_of(sampling_.tags, [](auto& tag) { return tag.key.is_in_fiber != 0; });
      if (needs_storage && !target->vm->layout().walk.ec_storage) {
        warn_once(fmt::format("Ruby {} has no Fiber[], which came in 3.2; tag it with thread:KEY",
                              target->vm->image->version));
      }
      source_->on_ruby(*target);
      if (native_) native_->spaces().greet(*target);
    }
  }

  void drain_all() {
    const Clock::time_point limit = Clock::now() + 5s;
    while (probe_.drain(*this) && Clock::now() < limit) {
    }
  }

  void keep_house() {
    const walk_counters before = std::exchange(counters_, probe_.counters());
    source_->on_loss(counters_.lost_samples - before.lost_samples, counters_.lost_weight - before.lost_weight);
    timer_.review(counters_);
    if (native_) native_->sweep();
    if (counters_.lost_events != recovered_events_) {
      drain_all();
      registry_.resynchronize();
      recovered_events_ = counters_.lost_events;
    }
    if (counters_.unfollowed_processes > 0 && before.unfollowed_processes == 0) {
      log::warn("there are too many processes to follow them all; profile a smaller part of the tree");
    }
    // A server often changes to its application's directory only while it boots.
    const auto ruby =
        std::ranges::find_if(registry_.all(), [](auto& entry) { return entry.second.vm && !entry.second.has_exited; });
    if (ruby != registry_.all().end()) {
      if (std::string directory = os::working_directory_of(ruby->second.pid()); !directory.empty()) {
        working_directory_ = std::move(directory);
      }
    }
    // At a high rate, one that is too high must be noticed soon.
    next_housekeeping_ = Clock::now() + (timer_.rate() > 1000 ? 100ms : 1s);
  }

  void open_profile() {
    profile_ = std::make_unique<profile::Profile>(source_->describe());
    profile_->metadata.facts["mode"] = sampling_.mode->name;
    profile_->metadata.start_ns = Duration(std::chrono::system_clock::now().time_since_epoch()).count();
    opened_at_ = Clock::now();
    resolver_.open(*profile_);
    ledger_.open(*profile_);
  }

  void await_ruby(pid_t pid, Clock::time_point patience) {
    for (bool is_last_look = false;;) {
      const std::vector<const targets::Target*> tree = registry_.tree_of(pid);
      if (std::ranges::any_of(tree, [&](auto* target) { return target->vm || (is_last_look && target->is_ruby()); }))
        return;
      const auto refused = std::ranges::find_if(tree, [](auto* target) { return target->refusal.has_value(); });
      if (refused != tree.end() && (is_last_look || tree.size() == 1)) throw refusal_of(**refused);
      if (is_last_look) throw ruby::not_ruby(pid);
      is_last_look = run_until(Clock::now() + 10ms, {}) == Outcome::all_exited || Clock::now() > patience;
    }
  }

  static Error refusal_of(const targets::Target& target) {
    return target.refusal->prefixed(fmt::format("cannot profile process {}", target.pid()));
  }

  /// A server's workers all give the same causes.
  bool is_new(const std::string& cause) { return reported_.size() < 100 && reported_.insert(cause).second; }

  void warn_once(const std::string& message) {
    if (is_new(message)) log::warn(message);
  }

  void report_refusal(const targets::Target& target) {
    ++refusals_;
    if (is_new(target.refusal->what())) log::warn(refusal_of(target).what());
  }

  Stats window_stats() const {
    const modes::Tally& tally = ledger_.tally();
    Stats stats{{"samples", tally.samples},
                {"lost_samples", tally.lost_samples},
                {"unwalked_events", tally.unwalked_events},
                {"frames", tally.frames},
                {"unresolved_frames", tally.unresolved_frames},
                {"truncated_stacks", tally.truncated_stacks}};
    if (native_) stats.merge(native_->stats());
    return stats;
  }

  const modes::Options sampling_;
  probe::Probe probe_;
  targets::Registry registry_;
  std::optional<resolve::NativeFrames> native_;
  resolve::Resolver resolver_;
  modes::Ledger ledger_;
  modes::Timer timer_;
  std::unique_ptr<modes::Source> source_;

  std::unique_ptr<profile::Profile> profile_;
  Clock::time_point opened_at_;
  std::optional<Clock::time_point> stopped_at_;
  Clock::time_point next_housekeeping_;
  std::string working_directory_;
  walk_counters counters_{};
  Stats past_;
  std::set<std::string> reported_;
  uint64_t recovered_events_ = 0;
  uint64_t refusals_ = 0;
  uint64_t wakeups_ = 0;
};

Session::Session(const Options& options) : pipeline_(std::make_unique<Pipeline>(options)) {}
Session::~Session() = default;
void Session::start_on(std::span<const pid_t> pids) { pipeline_->start(pids, true); }
void Session::start_before_exec(pid_t pid) { pipeline_->start({&pid, 1}, false); }
void Session::start_discovering() { pipeline_->start({}, false); }
Session::Outcome Session::run_until(Clock::time_point deadline, std::span<const int> fds) {
  return pipeline_->run_until(deadline, fds);
}
profile::Profile Session::rotate() { return pipeline_->rotate(); }
void Session::stop() { pipeline_->stop(); }
Stats Session::stats() const { return pipeline_->stats(); }

}  // namespace rbpf::session
