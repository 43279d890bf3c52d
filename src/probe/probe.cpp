#include "rbpf/probe/probe.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fmt/core.h>
#include <linux/perf_event.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "kernel.h"
#include "rbpf/probe/requirements.h"
#include "ring.h"

namespace rbpf::probe {
namespace {

int print_if_debugging(libbpf_print_level /*level*/, const char* format, va_list arguments) {
  static const bool is_debugging = getenv("RBPF_DEBUG") != nullptr;
  return is_debugging ? vfprintf(stderr, format, arguments) : 0;
}

/// Room for a second of typical samples from every CPU, so that a busy moment in rbpf loses none.
uint32_t ring_size_for(const Options& options) {
  // The scheduler gives several for each of the timer's.
  const uint64_t factor = options.trigger == Trigger::scheduler ? 16 : 1;
  // A Rails request has some 200 machine frames.
  const uint64_t size = options.unwinds_native ? 2500 : 800;
  const uint64_t wanted = factor * options.samples_per_second * sysconf(_SC_NPROCESSORS_ONLN) * size;
  return std::bit_ceil(std::clamp<uint64_t>(wanted, (options.unwinds_native ? 2 : 1) << 20, 1 << 27));
}

/// There is a descriptor for each CPU and for each process that is read. Linux 5.10 counts BPF maps as locked memory,
/// and libbpf raises that limit only if it can lift it altogether.
void raise_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

}  // namespace

Error kernel_error(std::string_view action, int code) {
  if (code == EPERM || code == EACCES) return os_error(action, code, privilege_remedy());
  return os_error(action, code, "run again with RBPF_DEBUG=1 to see the kernel's reasons, and report them");
}

void prepare_to_load() {
  require_kernel();
  require_privileges();
  require_own_proc();
  raise_limits();
  libbpf_set_print(print_if_debugging);
}

Fd open_perf_event(perf_event_attr attributes, int cpu, pid_t tid) {
  attributes.size = sizeof attributes;
  return Fd(static_cast<int>(syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
}

perf_event_attr timer_of(Duration period) {
  perf_event_attr timer{};
  timer.type = PERF_TYPE_SOFTWARE;
  timer.config = PERF_COUNT_SW_CPU_CLOCK;
  timer.sample_period = period.count();
  timer.disabled = 1;
  return timer;
}

Probe::Probe(const Options& options) : skeleton_(nullptr, rbpf_bpf__destroy) {
  prepare_to_load();
  require_btf();
  skeleton_.reset(rbpf_bpf__open());
  if (!skeleton_) throw kernel_error("cannot open the BPF programs", errno);
  auto& settings = *skeleton_->rodata;
  settings.timer_samples = options.trigger == Trigger::timer || options.trigger == Trigger::scheduler;
  std::ranges::copy(options.tags, settings.tags);
  settings.max_depth = options.max_depth;
  settings.follow_children = options.follow_children;
  settings.own_pid = getpid();
  settings.discovers = options.discovery_cgroups.has_value();
  settings.cgroup_count = options.discovery_cgroups.value_or(0);
  bpf_program__set_autoload(skeleton_->progs.on_move, settings.discovers);
  bpf_program__set_autoload(skeleton_->progs.dismiss, settings.discovers);
  settings.watches_gvl = options.trigger == Trigger::scheduler;
  for (bpf_program* program :
       {skeleton_->progs.on_switch, skeleton_->progs.on_wakeup, skeleton_->progs.on_thread_exit}) {
    bpf_program__set_autoload(program, settings.watches_gvl);
  }
  bpf_map__set_autocreate(skeleton_->maps.threads, settings.watches_gvl);
  settings.ring_size = ring_size_for(options);
  bpf_map__set_max_entries(skeleton_->maps.ring, settings.ring_size);
  bpf_map__set_max_entries(skeleton_->maps.walkers, libbpf_num_possible_cpus());
  prepare_events(*skeleton_, options);
  settings.unwinds_native = options.unwinds_native;
  auto& maps = skeleton_->maps;
  bpf_map__set_max_entries(maps.unwinders, bpf_map__max_entries(maps.walkers));
  for (bpf_map* map : {maps.unwinders, maps.native_rules, maps.native_spaces, maps.native_slabs}) {
    bpf_map__set_autocreate(map, options.unwinds_native);
  }
  if (const int code = rbpf_bpf__load(skeleton_.get())) throw kernel_error("cannot load the BPF programs", -code);
  // libbpf has just freed its copy of the kernel's types.
  malloc_trim(0);
  if (const int code = rbpf_bpf__attach(skeleton_.get())) throw kernel_error("cannot attach to tracepoints", -code);
  ring_ = std::make_unique<Ring>(fd());
  if (options.unwinds_native) {
    unwind_tables_ = std::make_shared<UnwindTables>(bpf_map__fd(maps.native_slabs), bpf_map__fd(maps.native_spaces));
  }
}

Probe::~Probe() = default;

void Probe::follow(pid_t pid) {
  skeleton_->bss->wanted_pid = pid;
  // Pids wrap around, so a pass may meet a child before its parent.
  do {
    skeleton_->bss->found_count = 0;
    const Fd pass(bpf_iter_create(bpf_link__fd(skeleton_->links.find_processes)));
    char nothing = 0;
    while (read(pass.get(), &nothing, 1) < 0) {
      if (errno != EAGAIN) throw kernel_error("cannot list the processes", errno);
    }
  } while (skeleton_->bss->found_count > 0);
}

void Probe::discover(std::span<const uint64_t> cgroups) {
  std::copy_n(cgroups.begin(), std::min<size_t>(cgroups.size(), MAX_CGROUPS), skeleton_->bss->cgroup_ids);
  follow(0);
}

void Probe::dismiss(const walk_process_event& process) {
  skeleton_->bss->attach_request = {process.process, process.kernel_pid};
  bpf_test_run_opts options{.sz = sizeof options};
  bpf_prog_test_run_opts(bpf_program__fd(skeleton_->progs.dismiss), &options);
}

bool Probe::follows(const walk_process_event& process) const {
  struct process entry {};
  return !bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.processes), &process.kernel_pid, &entry) &&
         entry.id == process.process && !entry.has_exited;
}

std::vector<walk_process_event> Probe::followed() const {
  const int map = bpf_map__fd(skeleton_->maps.processes);
  std::vector<uint32_t> keys(MAX_PROCESSES);
  std::vector<process> values(MAX_PROCESSES);
  uint32_t position = 0;
  uint32_t count = MAX_PROCESSES;
  if (bpf_map_lookup_batch(map, nullptr, &position, keys.data(), values.data(), &count, nullptr) && errno != ENOENT) {
    throw kernel_error("cannot list the processes", errno);
  }
  std::vector<walk_process_event> events;
  for (uint32_t i = 0; i < count; ++i) {
    const process& entry = values[i];
    events.push_back({.type = static_cast<uint8_t>(entry.has_exited ? WALK_PROCESS_EXITED : WALK_PROCESS_FOUND),
                      .pid = entry.pid,
                      .kernel_pid = keys[i],
                      .process = entry.id,
                      .origin = entry.parent_id,
                      .start_ns = entry.start_time});
  }
  return events;
}

uint32_t Probe::index_of(const walk_layout& layout) {
  const auto known =
      std::ranges::find_if(layouts_, [&](auto& other) { return !memcmp(&other, &layout, sizeof layout); });
  const uint32_t index = known - layouts_.begin();
  if (known != layouts_.end()) return index;
  if (const int code = bpf_map_update_elem(bpf_map__fd(skeleton_->maps.layouts), &index, &layout, BPF_ANY)) {
    throw kernel_error("cannot give the kernel a layout", -code);
  }
  layouts_.push_back(layout);
  return index;
}

void Probe::attach(const walk_process_event& process, walk_layout layout, walk_vm vm) {
#define MOVE(name) vm.name = std::exchange(layout.name, 0);
  WALK_BUILD_FIELDS(MOVE)
#undef MOVE
  vm.layout_index = index_of(layout);
  skeleton_->bss->attach_request = {process.process, process.kernel_pid, vm};
  bpf_test_run_opts options{.sz = sizeof options};
  if (const int code = bpf_prog_test_run_opts(bpf_program__fd(skeleton_->progs.attach_vm), &options)) {
    throw kernel_error("cannot describe the process to the kernel", -code);
  }
}

void Probe::start_timers(Duration period) {
  stop_timers();
  // A timer per CPU, filtered in BPF: one per thread would never fire in a thread that is shorter than its period.
  // Without exclude_idle, the kernel silently throttles a high rate on a CPU that is mostly idle.
  perf_event_attr timer = timer_of(period);
  timer.exclude_idle = 1;
  for (int cpu = 0; cpu < libbpf_num_possible_cpus(); ++cpu) {
    Fd event = open_perf_event(timer, cpu);
    if (!event && errno == ENODEV) continue;  // offline
    if (!event) throw kernel_error("cannot open a perf event", errno);
    Link link(bpf_program__attach_perf_event(skeleton_->progs.on_timer, event.get()), bpf_link__destroy);
    if (!link) throw kernel_error("cannot attach to a perf event", errno);
    event.release();
    timers_.push_back(std::move(link));
  }
}

void Probe::set_tick(Duration period) { skeleton_->bss->tick_ns = period.count(); }

std::optional<walk_absence> Probe::absence_of(uint64_t process, uint32_t tid) const {
  thread known{};
  bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.threads), &tid, &known);
  return known.absence.process == process ? std::optional(known.absence) : std::nullopt;
}

void Probe::note_settled(uint64_t time_ns) { skeleton_->bss->settled_ns = time_ns; }

void Probe::presume(const walk_absence& absence) {
  const int map = bpf_map__fd(skeleton_->maps.threads);
  thread known{};
  // What is there may date from before an exec.
  if (!bpf_map_lookup_elem(map, &absence.tid, &known) && known.absence.process != absence.process) {
    bpf_map_delete_elem(map, &absence.tid);
  }
  const thread asleep{.absence = absence, .is_ruby = 1};
  bpf_map_update_elem(map, &absence.tid, &asleep, BPF_NOEXIST);
}

int Probe::fd() const { return bpf_map__fd(skeleton_->maps.ring); }

bool Probe::drain(Listener& listener) { return ring_->drain(listener); }

Clock::time_point Probe::drained_until() const { return ring_->drained_until(); }

walk_counters Probe::counters() const {
  std::vector<walk_counters> cpus(libbpf_num_possible_cpus());
  const uint32_t zero = 0;
  bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.cpu_counters), &zero, cpus.data());
  walk_counters total{};
  for (const walk_counters& cpu : cpus) {
    total.lost_samples += cpu.lost_samples;
    total.lost_weight += cpu.lost_weight;
    total.lost_events += cpu.lost_events;
    total.unfollowed_processes += cpu.unfollowed_processes;
    total.timed_samples += cpu.timed_samples;
    total.timed_ns += cpu.timed_ns;
    total.timed_weight += cpu.timed_weight;
  }
  return total;
}

}  // namespace rbpf::probe
