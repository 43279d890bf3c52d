#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include "capture.h"
#include "rbpf/base/error.h"
#include "rbpf/base/text.h"
#include "rbpf/os/process.h"
#include "rbpf/probe/requirements.h"

namespace rbpf::cli {
namespace {

using namespace std::chrono_literals;

struct Arguments {
  std::vector<std::string> pids;
  CaptureArguments capture;
};

void print(std::string_view verdict, std::string_view subject, std::string_view text) {
  fmt::print("{:<5} {:<11} {}\n", verdict, subject, printable(text));
}

/// Prints what `examine` found or what it threw, and returns which.
bool check(std::string_view subject, const std::function<std::string()>& examine) {
  try {
    print("ok", subject, examine());
    return true;
  } catch (const Error& error) {
    print("FAIL", subject, error.what());
    return false;
  }
}

std::string try_sampling(const session::Options& options) {
  session::Session(options).start_before_exec(getpid());
  return "the BPF programs load, and timers open on every CPU";
}

/// Records for a moment, as `record` would.
std::string try_process(session::Options options, pid_t pid) {
  options.rate = 999;
  session::Session session(options);
  session.start_on({&pid, 1});
  session.run_until(Clock::now() + 200ms);
  session.stop();
  const std::string versions = session.rotate().fact("ruby_version");
  const session::Stats stats = session.stats();
  const std::string found = fmt::format("Ruby {} in {} process{} at or below {}", versions, stats.at("processes"),
                                        stats.at("processes") == 1 ? "" : "es", pid);
  if (stats.at("samples") == 0) return found + "; idle just now, so a CPU profile would be empty";
  if (stats.at("unresolved_frames") * 2 > stats.at("frames")) {
    throw Error(found + ", but most frames could not be named", "report this, with the output of `ruby -v`");
  }
  return fmt::format("{}; {} trial samples, with {} of {} frames named", found, stats.at("samples"),
                     stats.at("frames") - stats.at("unresolved_frames"), stats.at("frames"));
}

/// A mode that will not work is no failure, since the default one does.
void list_modes(session::Options options, pid_t pid) {
  options.sampling.is_trial = true;
  std::vector<std::string_view> working{modes::all_modes().front().name};
  std::vector<std::pair<std::string_view, std::string>> others;
  for (const modes::Mode& mode : modes::all_modes().subspan(1)) {
    options.sampling.mode = &mode;
    try {
      session::Session(options).start_on({&pid, 1});
      working.push_back(mode.name);
    } catch (const Error& error) {
      others.emplace_back(mode.name, error.what());
    }
  }
  print("ok", "modes", absl::StrJoin(working, ", ", [](std::string* out, std::string_view name) { *out += name; }));
  for (const auto& [name, cause] : others) print("no", name, cause);
}

int doctor(const Arguments& arguments) {
  const session::Options options = arguments.capture.parse();
  const std::vector<pid_t> pids = parse_pids(arguments.pids);
  bool works = check("kernel", probe::require_kernel);
  works &= check("BTF", probe::require_btf);
  works &= check("/proc", probe::require_own_proc);
  works &= check("privileges", probe::require_privileges);
  if (!works || !check("sampling", [&] { return try_sampling(options); })) return 1;
  for (const pid_t pid : pids) {
    const bool is_usable = check("process", [&] { return try_process(options, pid); });
    if (is_usable) list_modes(options, pid);
    works &= is_usable;
  }
  return works ? 0 : 1;
}

}  // namespace

Command doctor_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      "doctor",
      "Say what works on this machine and for a process, and how to fix what does not",
      "Example:\n  sudo rbpf doctor -p 1234",
      {
          {"-p,--pid", "PID", "Also try this process, and list the modes that will work on it", &arguments->pids},
          {"--layout", "FILE", "Try it with these offsets", &arguments->capture.layout},
      },
      [arguments] { return doctor(*arguments); },
  };
}

}  // namespace rbpf::cli
