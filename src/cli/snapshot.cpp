#include "rbpf/snapshot/snapshot.h"

#include <fmt/core.h>

#include "capture.h"
#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/os/process.h"

namespace rbpf::cli {
namespace {

struct Arguments {
  std::vector<std::string> pids;
  std::optional<std::string> core, ruby;
  bool json = false;
  CaptureArguments capture;
};

std::vector<snapshot::Process> read_processes(const Arguments& arguments) {
  if (arguments.pids.empty() == !arguments.core) {
    throw UsageError("snapshot takes either a process or a core dump", "give -p PID or --core FILE");
  }
  if (arguments.ruby && !arguments.core) throw UsageError("--ruby is only for a core dump", "leave it out");
  const session::Options capture = arguments.capture.parse();
  const snapshot::Options options{capture.names, capture.follow_children, capture.max_depth, capture.layout,
                                  arguments.ruby};
  if (!arguments.core) return snapshot::take(parse_pids(arguments.pids), options);

  Fd file = os::open_regular_file(*arguments.core);
  if (!file)
    throw os_error(fmt::format("cannot open '{}'", *arguments.core), errno, "give a core dump in a regular file");
  std::vector<snapshot::Process> processes;
  processes.push_back(snapshot::read_core(std::move(file), *arguments.core, options));
  return processes;
}

int print_snapshot(const Arguments& arguments) {
  const std::vector<snapshot::Process> processes = read_processes(arguments);
  OutputFile("-").write(
      [&](std::ostream& out) { (arguments.json ? snapshot::write_json : snapshot::write_text)(processes, out); });
  for (const snapshot::Process& process : processes) {
    for (const std::string& note : process.notes) {
      log::warn(processes.size() > 1 ? fmt::format("process {}: {}", process.pid, note) : note);
    }
  }
  return 0;
}

}  // namespace

Command snapshot_command() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options{
      {"-p,--pid", "PID[,PID...]", "The processes to read, with their descendants", &arguments->pids},
      {"--core", "FILE", "A core dump, in place of a process", &arguments->core},
      {"--ruby", "FILE", "The dump's libruby, if it is no longer where the dump says", &arguments->ruby},
      {"--json", "", "Print JSON, with each thread on its own", &arguments->json},
  };
  for (const Option& option : arguments->capture.options()) {
    for (const char* name : {"--names", "--no-subprocesses", "--max-depth", "--layout"}) {
      if (option.names == name) options.push_back(option);
    }
  }
  return {
      "snapshot",
      "Print every thread's state and stack, from a process or a core dump",
      "Examples:\n  sudo rbpf snapshot -p 1234\n  rbpf snapshot --core core.1234 --json",
      options,
      [arguments] { return print_snapshot(*arguments); },
  };
}

}  // namespace rbpf::cli
