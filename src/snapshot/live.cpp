// A thread's stack changes only while the thread runs. So it is read from here if the kernel says that the thread was
// off the CPUs all the while, and is otherwise sampled in the kernel. Nothing is ever paused.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <thread>

#include "rbpf/base/log.h"
#include "rbpf/base/watchdog.h"
#include "rbpf/ruby/finder.h"
#include "sampler.h"

namespace rbpf::snapshot {
namespace {

using namespace std::chrono_literals;

// The kernel adds up a running task's time at each tick, and ticks at least this often.
constexpr Duration longest_tick = 11ms;
// For the threads of one process that neither hold still nor give a sample.
constexpr Duration patience = 1s;

watchdog::Flag unwatched() { return std::make_shared<std::atomic<bool>>(); }

/// Each read is under the watchdog on its own, so a process may be slow to read and yet not pass for stuck.
class GuardedMemory : public os::Memory {
 public:
  explicit GuardedMemory(pid_t pid) : source_(pid) {}

  bool read(uint64_t address, void* to, size_t size) const override {
    bool is_read = false;
    watchdog::guard(busy_, [&] { is_read = source_.read(address, to, size); });
    return is_read;
  }

 private:
  os::ProcessMemory source_;
  watchdog::Flag busy_ = unwatched();
};

bool is_stopped(const os::Task& task) { return task.state == 'T' || task.state == 't'; }

/// A thread, and its native thread as that was just before.
struct Sight {
  ruby::Thread thread;
  std::optional<os::Task> task;
  Clock::time_point time;
};

State state_at_rest(const Sight& sight) {
  if (!sight.task || is_stopped(*sight.task) || sight.thread.awaits_gvl) return state_in_vm(sight.thread);
  return sight.task->state == 'R' ? State::runnable : State::blocked;
}

/// Reads one process's threads.
class Visit {
 public:
  Visit(const ruby::Vm& vm, const Options& options, Sampler& sampler, Process& process)
      : pid_(process.pid),
        sampler_(sampler),
        process_(process),
        memory_(pid_),
        reader_(vm, memory_, options, process) {}

  void run() {
    // A frame cannot be named while the collector moves it.
    for (Duration pause = 10ms;; pause *= 2) {
      read_threads();
      if (process_.is_stopped || pause > 200ms || std::ranges::none_of(process_.threads, &Thread::has_unresolved))
        break;
      std::this_thread::sleep_for(pause);
    }
    reader_.end("the garbage collector was moving their objects, or their memory could not be read");
    if (std::ranges::any_of(process_.threads, &Thread::is_approximate)) {
      process_.notes.push_back(
          fmt::format("the stack of a running thread is approximate: {}",
                      sampler_.refusal() ? sampler_.refusal()->what() : "no sample caught it in time"));
    }
  }

 private:
  void read_threads() {
    deadline_ = Clock::now() + patience;
    tids_ = os::tasks_by_own_id(pid_);
    std::map<pid_t, std::optional<os::Task>> tasks;
    for (const auto& [own_id, tid] : tids_) tasks[own_id] = os::read_task(pid_, tid);
    process_.is_stopped =
        std::ranges::any_of(tasks, [](auto& task) { return task.second && task.second->state == 'T'; });
    const Clock::time_point now = Clock::now();
    for (const ruby::Thread& thread : reader_.begin()) read_thread({thread, tasks[thread.tid], now});
  }

  void read_thread(Sight first) {
    std::optional<Sight> sight = std::move(first);
    for (int attempt = 0; sight; ++attempt, sight = look_again(sight->thread)) {
      Walked walked = reader_.walk(sight->thread);
      if (has_held_still(*sight, walked)) return add(*sight, walked, state_at_rest(*sight));

      const bool was_running = sight->task && sight->task->state == 'R';
      if (const auto sample = was_running ? sampler_.take(reader_, sight->thread, sight->task->id) : std::nullopt) {
        return add({sample->thread, sight->task}, sample->walked, State::running);
      }
      // A thread that only woke for a moment is soon asleep again.
      if (attempt >= (was_running ? 2 : 16) && (sampler_.refusal() || Clock::now() > deadline_)) {
        reader_.trim(walked);
        add(*sight, walked, State::running);
        process_.threads.back().is_approximate = true;
        return;
      }
    }
  }

  /// Empty if the thread has ended.
  std::optional<Sight> look_again(const ruby::Thread& last) {
    if (last.tid && !tids_.contains(last.tid)) tids_ = os::tasks_by_own_id(pid_);
    const auto tid = tids_.find(last.tid);
    std::optional<os::Task> task = tid == tids_.end() ? std::nullopt : os::read_task(pid_, tid->second);
    const std::optional<ruby::Thread> thread = reader_.reread(last);
    if (!thread || (thread->status == RUBY_THREAD_KILLED && !thread->is_main)) return std::nullopt;
    return Sight{*thread, thread->tid == last.tid ? std::move(task) : std::nullopt, Clock::now()};
  }

  bool has_held_still(const Sight& sight, const Walked& walked) {
    if (!sight.task) return has_stayed_out(sight.thread, walked);
    const os::Task& before = *sight.task;
    if (before.state == 'R') {
      // It may be waiting for a CPU. Two counters must agree on that, since kernels have had faults in either.
      if (before.is_on_cpu || Clock::now() > deadline_) return false;
      std::this_thread::sleep_until(sight.time + longest_tick);
    }
    const std::optional<os::Task> after = os::read_task(pid_, before.id);
    return after && after->state == before.state && after->switches == before.switches && !after->is_on_cpu &&
           after->cpu_ns == before.cpu_ns;
  }

  /// For a thread with no native one to ask about: it has no way to run Ruby, and two readings agree.
  bool has_stayed_out(const ruby::Thread& thread, const Walked& walked) {
    const auto is_out = [&](const std::optional<ruby::Thread>& now) {
      return now && now->ec == thread.ec && (now->is_parked || (!now->holds_gvl && !tids_.contains(now->tid)));
    };
    const auto is_same = [](const walk_frame& a, const walk_frame& b) {
      return a.witness == b.witness && a.pc == b.pc;
    };
    return is_out(thread) && std::ranges::equal(reader_.walk(thread).frames, walked.frames, is_same) &&
           is_out(reader_.reread(thread));
  }

  void add(const Sight& sight, const Walked& walked, State state) {
    Thread& thread = reader_.add(sight.thread, walked);
    thread.state = state;
    if (sight.task) thread.tid = sight.task->id;
    if (sight.task && thread.name.empty()) thread.name = sight.task->name;
    // The GVL may have passed on while the threads were read.
    for (size_t i = 0; thread.holds_gvl && i + 1 < process_.threads.size(); ++i) {
      if (process_.threads[i].ractor == thread.ractor) process_.threads[i].holds_gvl = false;
    }
  }

  const pid_t pid_;
  Sampler& sampler_;
  Process& process_;
  const GuardedMemory memory_;
  Reader reader_;
  std::map<pid_t, pid_t> tids_;
  Clock::time_point deadline_;
};

/// Goes through the processes, and past any that cannot be read.
class Survey {
 public:
  explicit Survey(const Options& options)
      : options_(options), finder_(std::make_shared<ruby::Finder>(options.layout)) {}

  void add_tree(pid_t root) {
    const std::vector<pid_t> tree = options_.follow_children ? os::process_tree(root) : std::vector{root};
    std::vector<Error> failures;
    size_t next = 0;
    int tries = 0;
    watchdog::run([&] {
      for (; next < tree.size(); ++next, tries = 0) {
        // A library on a slow disk passes for stuck, but the abandoned thread goes on to examine it.
        if (tries > 0 && tries < 3) failures.pop_back();
        if (tries++ < 3) add(tree[next], failures);
      }
    });
    if (std::ranges::none_of(tree, [&](pid_t pid) { return read_.contains(pid); })) {
      throw failures.empty() ? ruby::not_ruby(root) : Error(failures.front());
    }
    for (const Error& failure : failures) log::warn(failure.what());
  }

  std::vector<Process> result() && { return std::move(processes_); }

 private:
  void add(pid_t pid, std::vector<Error>& failures) {
    if (read_.contains(pid)) return;
    const std::string context = fmt::format("cannot read process {}", pid);
    // This stands if a read gets stuck and this thread is abandoned.
    failures.push_back(
        Error("its memory or its files do not answer", "look for a hung file system under it").prefixed(context));
    try {
      std::optional<Process> process = read(pid);
      failures.pop_back();
      if (!process) return;
      read_.insert(pid);
      processes_.push_back(std::move(*process));
    } catch (const Error& error) {
      failures.back() = error.prefixed(context);
    }
  }

  /// Empty if it is no Ruby, or has gone.
  std::optional<Process> read(pid_t pid) {
    const std::optional<ruby::Vm> vm = find_vm(pid);
    if (!vm) return std::nullopt;
    Process process{.pid = pid, .program = os::status_field(pid, "Name")};
    Visit(*vm, options_, sampler_, process).run();
    if (process.threads.empty() && os::code_mappings_of(pid).empty()) return std::nullopt;
    return process;
  }

  std::optional<ruby::Vm> find_vm(pid_t pid) {
    // A process in the middle of its boot, its exec or its exit can fail a check that it would pass a moment later.
    for (Duration pause = 5ms;; pause *= 2) {
      try {
        ruby::Finder::Result found;
        watchdog::guard(unwatched(), [&found, finder = finder_, pid] { found = finder->find(pid); });
        if (auto* vm = std::get_if<ruby::Vm>(&found)) return std::move(*vm);
        if (std::holds_alternative<ruby::Finder::NotRuby>(found)) return std::nullopt;
      } catch (const Error&) {
        if (pause > 20ms) throw;
      }
      if (pause > 500ms) throw Error("its Ruby has not finished booting", "try again in a moment");
      std::this_thread::sleep_for(pause);
    }
  }

  const Options& options_;
  std::shared_ptr<ruby::Finder> finder_;
  Sampler sampler_;
  std::set<pid_t> read_;
  std::vector<Process> processes_;
};

}  // namespace

std::vector<Process> take(std::span<const pid_t> pids, const Options& options) {
  Survey survey(options);
  for (const pid_t pid : pids) survey.add_tree(pid);
  return std::move(survey).result();
}

}  // namespace rbpf::snapshot
