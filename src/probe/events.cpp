#include "rbpf/probe/events.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fmt/core.h>
#include <linux/hw_breakpoint.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "kernel.h"
#include "rbpf/os/process.h"

namespace rbpf::probe {
namespace {

/// For each Hz of the rate, in each process and on each CPU.
constexpr uint64_t walks_per_second = 5;

struct Syscall {
  uint32_t number;
  std::string_view name;
};
constexpr Syscall syscalls[] = {
#include "syscalls.inc"
};

void attach(const Fd& event, const bpf_program* program) {
  if (ioctl(event.get(), PERF_EVENT_IOC_SET_BPF, bpf_program__fd(program)) != 0) {
    throw kernel_error("cannot attach to a perf event", errno);
  }
}

perf_event_attr watchpoint_at(uint64_t address, bool is_disabled) {
  perf_event_attr attributes{};
  attributes.type = PERF_TYPE_BREAKPOINT;
  attributes.size = sizeof attributes;
  attributes.bp_type = HW_BREAKPOINT_W;
  attributes.bp_addr = address;
  attributes.bp_len = HW_BREAKPOINT_LEN_8;
  attributes.sample_period = 1;
  attributes.disabled = is_disabled;
  attributes.exclude_kernel = attributes.exclude_hv = 1;
  return attributes;
}

/// Empty if some CPU has no debug register left.
std::vector<Fd> open_watchpoint(const bpf_program* program) {
  std::vector<Fd> events;
  for (int cpu = 0; cpu < libbpf_num_possible_cpus(); ++cpu) {
    Fd event = open_perf_event(watchpoint_at(0, true), cpu);
    if (!event && errno == ENODEV) continue;  // offline
    if (!event && errno == ENOSPC) return {};
    if (!event) throw kernel_error("cannot open a hardware watchpoint", errno);
    attach(event, program);
    events.push_back(std::move(event));
  }
  return events;
}

uint64_t take(uint64_t& counter) { return std::atomic_ref(counter).exchange(0); }

}  // namespace

std::string syscall_name(uint32_t number) {
  if (number >= MAX_SYSCALLS) return "(other)";
  const Syscall* found = std::ranges::find(syscalls, number, &Syscall::number);
  return found != std::end(syscalls) ? std::string(found->name) : fmt::format("syscall_{}", number);
}

std::optional<uint32_t> syscall_number(std::string_view name) {
  const Syscall* found = std::ranges::find(syscalls, name, &Syscall::name);
  if (found != std::end(syscalls)) return found->number;
  const std::string_view prefix = "syscall_";
  uint32_t number = 0;
  const bool is_number = name.starts_with(prefix) && absl::SimpleAtoi(std::string(name.substr(prefix.size())), &number);
  return is_number && number < MAX_SYSCALLS ? std::optional(number) : std::nullopt;
}

Fd open_uprobe(const Fd& file, uint64_t offset) {
  perf_event_attr attributes{};
  if (!absl::SimpleAtoi(os::read_text("/sys/bus/event_source/devices/uprobe/type"), &attributes.type)) {
    throw Error("the kernel has no uprobes", "boot one built with CONFIG_UPROBE_EVENTS=y, and mount /sys");
  }
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  attributes.uprobe_path = reinterpret_cast<uint64_t>(path.c_str());
  attributes.probe_offset = offset;
  // Whichever CPU is named, the program runs on all.
  Fd event = open_perf_event(attributes, sched_getcpu());
  if (event) return event;
  if (errno == EACCES) throw os_error("cannot set a uprobe", errno, "run rbpf with sudo, or give it CAP_SYS_ADMIN");
  throw kernel_error("cannot set a uprobe", errno);
}

void prepare_events(rbpf_bpf& skeleton, const Options& options) {
  const bool is_syscall = options.trigger == Trigger::syscall;
  const bool is_raise = options.trigger == Trigger::raise;
  bpf_program__set_autoload(skeleton.progs.on_page, options.trigger == Trigger::allocation);
  bpf_program__set_autoload(skeleton.progs.on_raise, is_raise);
  for (bpf_program* program :
       {skeleton.progs.on_syscall, skeleton.progs.on_syscall_return, skeleton.progs.on_caller_exit}) {
    bpf_program__set_autoload(program, is_syscall);
  }
  bpf_map__set_autocreate(skeleton.maps.calls, is_syscall);
  bpf_map__set_autocreate(skeleton.maps.strata, is_syscall || is_raise);
  bpf_map__set_autocreate(skeleton.maps.event_cpus, !skeleton.rodata->timer_samples);
  if (skeleton.rodata->timer_samples) return;
  skeleton.rodata->cpu_count = libbpf_num_possible_cpus();
  skeleton.rodata->walk_period_ns = std::nano::den / (walks_per_second * options.samples_per_second);
  bpf_map__set_max_entries(skeleton.maps.walkers, libbpf_num_possible_cpus() * (1 + WALKERS_FOR_EVENTS));
  // A burst must fit, twice over.
  skeleton.rodata->ring_size = std::max<uint32_t>(skeleton.rodata->ring_size, 1 << 22);
  bpf_map__set_max_entries(skeleton.maps.ring, skeleton.rodata->ring_size);
}

void Events::set_counting(bool counts) { skeleton_.bss->counts_events = counts; }

void Events::count_only(std::span<const uint32_t> syscalls) {
  std::ranges::fill(skeleton_.bss->ignores_syscall, 1);
  for (const uint32_t number : syscalls) skeleton_.bss->ignores_syscall[std::min<uint32_t>(number, MAX_SYSCALLS)] = 0;
}

void Events::count_raises_at(const Fd& uprobe) { attach(uprobe, skeleton_.progs.on_raise); }

Watchpoints::Watchpoints(Probe& probe) : skeleton_(*probe.skeleton_) {
#ifndef __x86_64__
  throw Error("alloc mode needs the watchpoints of x86-64", "record in another mode");
#endif
  while (events_.size() < MAX_WATCHES) {
    std::vector<Fd> events = open_watchpoint(skeleton_.progs.on_page);
    if (events.empty()) break;
    events_.push_back(std::move(events));
  }
  if (events_.empty()) {
    throw Error("no hardware watchpoint is free",
                "a CPU has four; stop a debugger, `perf` or another rbpf in alloc mode that holds some");
  }
  calibrate();
}

/// Times hits on a variable of rbpf's own, which also shows that they come at all.
void Watchpoints::calibrate() {
  volatile uint64_t word = 0;
  move(0, {reinterpret_cast<uint64_t>(&word)}, 0);
  std::array<Duration, 33> times{};
  for (Duration& time : times) {
    const Clock::time_point start = Clock::now();
    word = 1;
    time = Clock::now() - start;
  }
  if (move(0, {}, 0).hits == 0) {
    throw Error("this machine's hardware watchpoints never fire", "use a hypervisor that passes debug registers on");
  }
  std::ranges::sort(times);
  skeleton_.bss->trap_ns = times[times.size() / 2].count();
}

Watchpoints::Usage Watchpoints::move(size_t index, const Place& place, uint64_t turn) {
  watch& state = skeleton_.bss->watches[index];
  const bool is_elsewhere = place.address != state.address;
  if (is_elsewhere && state.address) {
    for (const Fd& event : events_[index]) ioctl(event.get(), PERF_EVENT_IOC_DISABLE, 0);
  }
  const int hitters = std::max(std::popcount(take(state.hitters)), 1);
  const Usage usage{take(state.hits), take(state.objects), Duration(take(state.stolen_ns) / hitters)};
  state.turn = turn;
  if (!is_elsewhere) return usage;
  state = {place.address, turn, place.slot_size, place.page_freelist};
  if (place.address) {
    const perf_event_attr attributes = watchpoint_at(place.address, false);
    for (const Fd& event : events_[index]) ioctl(event.get(), PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &attributes);
  }
  return usage;
}

}  // namespace rbpf::probe
