#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include <iostream>

#include "capture.h"
#include "outputs.h"
#include "rbpf/analysis/idle.h"
#include "rbpf/base/log.h"
#include "rbpf/formats/summary.h"
#include "rbpf/os/child.h"
#include "rbpf/os/process.h"

namespace rbpf::cli {
namespace {

using namespace std::chrono_literals;
using session::Session;

constexpr Duration for_ever = std::chrono::years(100);

struct Arguments {
  CaptureArguments capture;
  std::vector<std::string> pids, command, outputs;
  std::optional<std::string> duration, format;
  bool idle = false;
};

/// Runs until the time is up, a signal comes, or all have exited.
void gather(Session& session, Duration duration, const os::StopSignals& signals, bool shows_progress) {
  const Clock::time_point start = Clock::now();
  const Clock::time_point end = start + duration;
  const std::array fds{signals.fd()};
  while (session.run_until(shows_progress ? std::min(end, Clock::now() + 500ms) : end, fds) ==
             Session::Outcome::deadline &&
         Clock::now() < end) {
    const session::Stats stats = session.stats();
    log::status(fmt::format("Recording: {} s, {} samples from {} process{}. Ctrl-C stops.", (Clock::now() - start) / 1s,
                            stats.at("samples"), stats.at("processes"), stats.at("processes") == 1 ? "" : "es"));
  }
  session.stop();
  log::status("");
}

void explain_gaps(const profile::Profile& profile, const session::Stats& stats) {
  const int64_t samples = stats.at("samples");
  const std::string length = format_duration(profile.metadata.duration);
  const int64_t possible = profile.metadata.duration.count() / profile.metadata.period;
  if (stats.at("processes") == 0) {
    if (stats.at("refused_processes") == 0) log::warn("no Ruby was seen to run; check that the command starts one");
  } else if (const profile::ValueType& unit = profile.metadata.period_type; unit.unit == "count") {
    if (samples == 0)
      log::warn(fmt::format("no {} were seen in {}; record while the process is under load, or for longer",
                            unit.name == "alloc_objects" ? "allocations" : unit.name, length));
  } else if (profile.fact("mode") == "gvl" && samples < 20 && possible > 2 * samples + 10) {
    log::info(fmt::format("only {} samples in {}: threads hardly waited for the GVL", samples, length));
  } else if (samples < 20 && possible > 2 * samples + 10) {
    log::warn(
        fmt::format("only {} samples in {}: the process was idle, and only time on a CPU is sampled; "
                    "record while it is under load, or see its waiting with --mode wall",
                    samples, length));
  } else if (samples < 20) {
    log::warn(fmt::format("only {} samples in {}: too short to tell much; record for longer, or raise --rate", samples,
                          length));
  }
  if (stats.at("lost_samples") > 0) {
    log::warn(fmt::format("{} samples were lost, since rbpf could not keep up; lower --rate, or give rbpf more CPU",
                          stats.at("lost_samples")));
  }
  if (stats.at("truncated_stacks") > 0) {
    log::info(fmt::format("{} stacks were too deep to keep whole; --max-depth raises the limit",
                          stats.at("truncated_stacks")));
  }
}

std::string shell_word(const std::string& path) {
  if (!path.starts_with('-') && path.find_first_of(" \t\n'\"\\$`!*?[]{}()<>|&;#~") == std::string::npos) return path;
  return fmt::format("'{}{}'", path.starts_with('-') ? "./" : "", absl::StrReplaceAll(path, {{"'", "'\\''"}}));
}

std::vector<std::string> output_paths(const Arguments& arguments, pid_t pid) {
  if (!arguments.outputs.empty()) return arguments.outputs;
  // Only pprof has a default name.
  if (arguments.format && *arguments.format != "pprof") return {"-"};
  return {default_profile_path(pid)};
}

/// One run of the command, once its arguments and outputs have been checked.
struct Recording {
  const Arguments& arguments;
  std::vector<std::string> paths;
  Outputs outputs;
  std::optional<OutputFile> stats_file;

  void deliver(const profile::Profile& profile, const session::Stats& stats) const {
    const auto busy = arguments.idle ? std::nullopt : analysis::without_idle(profile);
    const formats::Report report(busy ? *busy : profile);
    outputs.write(report, profile);
    if (stats_file) write_stats(*stats_file, stats);
    if (!arguments.capture.quiet && stats.at("samples") > 0 && !outputs.uses_stdout()) {
      // Standard output is the command's, if there is one.
      const bool is_taken = !arguments.command.empty() || (stats_file && stats_file->is_stdout());
      formats::write_summary(report, is_taken ? std::cerr : std::cout,
                             formats::terminal_width(is_taken ? STDERR_FILENO : STDOUT_FILENO));
      std::cout.flush();
    }
    explain_gaps(profile, stats);
    for (const std::string& path : paths) {
      if (path != "-") log::info("wrote " + path);
    }
    if (const auto path = outputs.first_pprof_path(); path && stats.at("samples") > 0) {
      log::info(fmt::format("for a flame graph: rbpf report {} -o profile.html", shell_word(*path)));
    }
  }
};

int record(const Arguments& arguments) {
  if (arguments.pids.empty() == arguments.command.empty()) {
    throw UsageError(arguments.pids.empty() ? "there is nothing to record" : "-p and a command were both given",
                     "give either -p PID or -- COMMAND");
  }
  if (arguments.command.size() == 1 && is_number(arguments.command[0])) throw bare_pid(arguments.command[0]);
  const session::Options options = arguments.capture.parse();
  const Duration duration = arguments.duration ? parse_duration(*arguments.duration) : for_ever;
  const std::vector<pid_t> pids = parse_pids(arguments.pids);

  const os::StopSignals signals;
  std::optional<os::Child> child;
  if (pids.empty()) child.emplace(arguments.command);
  const std::vector<std::string> paths = output_paths(arguments, child ? child->pid() : pids[0]);
  const Recording recording{arguments, paths, Outputs(paths, arguments.format), arguments.capture.stats_file()};
  // Only the program's name: its arguments may hold secrets, and profiles get passed around.
  const std::string program = child ? arguments.command[0] : os::status_field(pids[0], "Name");

  auto session = std::make_unique<Session>(options);
  if (child) {
    session->start_before_exec(child->pid());
    child->release();
  } else {
    session->start_on(pids);
    log::info(fmt::format("recording process {} {}", absl::StrJoin(pids, ", "),
                          arguments.duration ? "for " + format_duration(duration) : "until Ctrl-C or its exit"));
  }
  gather(*session, duration, signals, !arguments.capture.quiet && isatty(STDERR_FILENO));
  if (child) child->forward(signals);

  profile::Profile profile = session->rotate();
  profile.metadata.facts["command"] = program;
  const session::Stats stats = session->stats();
  session.reset();
  try {
    recording.deliver(profile, stats);
  } catch (const Error& error) {
    log::error(error.what());
    if (child) child->wait(signals);
    return 1;
  }
  return child ? child->wait(signals) : 0;
}

int run(const Arguments& arguments) {
  try {
    return record(arguments);
  } catch (const os::StartError& error) {
    log::error(error.what());
    return error.status;
  }
}

}  // namespace

Command record_command() {
  const auto arguments = std::make_shared<Arguments>();
  Command command{
      "record",
      "Profile a running process, or a command from its start",
      "Examples:\n"
      "  sudo rbpf record -p 1234                     what uses the CPU, until Ctrl-C\n"
      "  sudo rbpf record -p 1234 -m wall             where requests wait, as for a slow query\n"
      "  sudo rbpf record -p 1234 -m gvl              who keeps the other threads waiting\n"
      "  sudo rbpf record -p 1234 -m alloc            what allocates objects\n"
      "  sudo rbpf record -p 1234 -m exceptions       what raises, even if it is rescued\n"
      "  sudo rbpf record -p 1234 -m syscalls         what makes system calls\n"
      "  sudo rbpf record -p 1234 -d 30 -o app.html   30 seconds, straight to a flame graph\n"
      "  sudo rbpf record -r 999 -- bundle exec rake  a command, from its start",
      {
          {"-p,--pid", "PID[,PID...]", "The processes to profile, with their descendants", &arguments->pids},
          {"-d,--duration", "DURATION", "Stop after this long: 30, 2.5s, 500ms, 5m, 1h", &arguments->duration},
          {"-o,--output", "FILE", "The name picks the format; - is standard output (default rbpf-PID-TIME.pb.gz)",
           &arguments->outputs},
          {"-f,--format", "FORMAT", "The format, whatever the name: " + format_names(), &arguments->format},
          {"--idle", "", idle_help, &arguments->idle},
          {"command", "", "The command to run, after --", &arguments->command},
      },
      [arguments] { return run(*arguments); },
  };
  for (Option& option : arguments->capture.options()) command.options.push_back(std::move(option));
  return command;
}

}  // namespace rbpf::cli
