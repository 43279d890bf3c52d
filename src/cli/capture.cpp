#include "capture.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include <algorithm>
#include <ostream>
#include <set>

#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/os/process.h"
#include "rbpf/probe/events.h"
#include "rbpf/walk/records.h"

namespace rbpf::cli {
namespace {

std::string mode_names() {
  return absl::StrJoin(modes::all_modes(), ", ", [](std::string* out, const modes::Mode& mode) { *out += mode.name; });
}

const modes::Mode* parse_mode(const std::string& name) {
  const auto found = std::ranges::find(modes::all_modes(), name, &modes::Mode::name);
  if (found != modes::all_modes().end()) return &*found;
  throw UsageError(fmt::format("there is no mode '{}'", name), "use one of " + mode_names());
}

std::vector<uint32_t> parse_syscalls(const std::vector<std::string>& lists) {
  std::vector<uint32_t> numbers;
  for (const std::string& list : lists) {
    for (const std::string& name : std::vector<std::string>(absl::StrSplit(list, ','))) {
      const std::optional<uint32_t> number = probe::syscall_number(name);
      if (!number) {
        throw UsageError(fmt::format("there is no system call '{}'", name),
                         "use names from `man 2 syscalls`, such as openat");
      }
      numbers.push_back(*number);
    }
  }
  return numbers;
}

std::vector<ruby::Tag> parse_tags(const std::vector<std::string>& texts) {
  if (texts.size() > WALK_MAX_TAGS) {
    throw UsageError("there are too many tags", fmt::format("give at most {}", int{WALK_MAX_TAGS}));
  }
  std::set<std::string> taken{"pid",   "tid",          "timestamp_ns", "thread",       "endpoint", "job",
                              "state", "exception",    "syscall",      "service_name", "host",     "ruby_version",
                              "role",  "container_id", "container",    "pod_uid",      "pod",      "namespace"};
  std::vector<ruby::Tag> tags;
  for (const std::string& text : texts) {
    tags.push_back(ruby::Tag::parse(text));
    if (!taken.insert(tags.back().name).second) {
      throw UsageError(fmt::format("there is a label '{}' already", tags.back().name), "give the tag another name");
    }
  }
  return tags;
}

}  // namespace

std::vector<Option> CaptureArguments::options() {
  return {
      {"-m,--mode", "MODE", fmt::format("What to measure: {} (default cpu)", mode_names()), &mode},
      {"-r,--rate", "HZ", "Samples per second (default 99; the agent's is 49)", &rate},
      {"--syscall", "NAME[,NAME...]", "Count only these system calls; implies --mode syscalls", &syscalls},
      {"--tag", "NAME=thread:KEY", "Label samples with Thread.current[:KEY]; NAME=fiber:KEY is Fiber[:KEY]", &tags},
      {"--native", "", "Show the functions of C extensions, libraries and the kernel too", &native},
      {"--names", "STYLE", "backtrace (as Ruby 3.4; the default) or stackprof", &names},
      {"--no-subprocesses", "", "Leave out the processes' descendants", &no_subprocesses},
      {"--max-depth", "N", "Keep only both ends of a stack deeper than this (default 2048)", &max_depth},
      {"--timeline", "", "Keep each sample's time, for --since and the timeline viewers", &timeline},
      {"--layout", "FILE", "Offsets for a Ruby that rbpf does not know, from scripts/generate-layout", &layout},
      {"--stats", "FILE", "Write rbpf's own counters as JSON", &stats},
      {"-q,--quiet", "", "Print only warnings and errors", &quiet},
  };
}

session::Options CaptureArguments::parse(double default_rate) const {
  session::Options options{
      .rate = default_rate, .follow_children = !no_subprocesses, .timeline = timeline, .native = native};
  if (rate && !(absl::SimpleAtod(*rate, &options.rate) && options.rate >= 1 && options.rate <= 1e6)) {
    throw UsageError(fmt::format("'{}' is not a usable rate", *rate), "give samples per second, from 1 to 10000");
  }
  options.sampling.mode = parse_mode(mode_or_default());
  options.sampling.syscalls = parse_syscalls(syscalls);
  if (!syscalls.empty() && options.sampling.mode->trigger != probe::Trigger::syscall) {
    throw UsageError(fmt::format("--syscall does not apply to {} mode", *mode), "leave it out, or use --mode syscalls");
  }
  options.sampling.tags = parse_tags(tags);
  if (names && *names != "backtrace" && *names != "stackprof") {
    throw UsageError(fmt::format("there is no style of names '{}'", *names), "use backtrace or stackprof");
  }
  if (names == "stackprof") options.names = ruby::NameStyle::stackprof;
  if (max_depth && !(absl::SimpleAtoi(*max_depth, &options.max_depth) && options.max_depth >= 2 &&
                     options.max_depth <= WALK_MAX_DEPTH)) {
    throw UsageError(fmt::format("'{}' is not a usable depth", *max_depth),
                     fmt::format("give a number of frames from 2 to {}", int{WALK_MAX_DEPTH}));
  }
  if (layout) options.layout = ruby::read_layout(*layout);
  log::set_quiet(quiet);
  return options;
}

std::string CaptureArguments::mode_or_default() const { return mode.value_or(syscalls.empty() ? "cpu" : "syscalls"); }

std::optional<OutputFile> CaptureArguments::stats_file() const {
  return stats ? std::optional(OutputFile(*stats)) : std::nullopt;
}

std::vector<pid_t> parse_pids(const std::vector<std::string>& values) {
  std::vector<pid_t> pids;
  for (const std::string& value : values) {
    // Spaces and newlines too, for -p "$(pgrep puma)".
    const std::vector<std::string> words = absl::StrSplit(value, absl::ByAnyChar(", \n"), absl::SkipEmpty());
    for (const std::string& word : words.empty() ? std::vector{value} : words) {
      pid_t id = 0;
      if (!absl::SimpleAtoi(word, &id) || id <= 0) {
        throw UsageError(fmt::format("'{}' is not a process id", word), "give a number, as from `pgrep ruby`");
      }
      const pid_t pid = os::live_process_of(id);
      if (std::ranges::find(pids, pid) == pids.end()) pids.push_back(pid);
    }
  }
  return pids;
}

bool is_number(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

UsageError bare_pid(std::string_view word) {
  return {fmt::format("'{}' follows no option", word), fmt::format("for a process, write -p {}", word)};
}

void write_stats(const OutputFile& file, const session::Stats& stats) {
  const auto member = [](std::string* out, const auto& stat) {
    *out += fmt::format("\"{}\": {}", stat.first, stat.second);
  };
  file.write([&](std::ostream& out) { out << '{' << absl::StrJoin(stats, ", ", member) << "}\n"; });
}

}  // namespace rbpf::cli
