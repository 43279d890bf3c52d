#include <unistd.h>

#include <iostream>
#include <mutex>

#include "capture.h"
#include "outputs.h"
#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/formats/summary.h"
#include "rbpf/os/signals.h"
#include "rbpf/tui/terminal.h"

namespace rbpf::cli {
namespace {

using namespace std::chrono_literals;
using session::Session;

constexpr size_t plain_height = 17;
/// A change of size wakes nothing, so the terminal is asked this often.
constexpr Duration resize_delay = 200ms;

struct TopArguments {
  CaptureArguments capture;
  std::vector<std::string> pids;
  std::optional<std::string> duration, interval, by;
  bool idle = false;
};

/// The mode's own label, and the tags.
std::vector<std::string> labels_of(const CaptureArguments& capture) {
  std::vector<std::string> labels;
  if (const auto own = formats::own_label_of(capture.mode_or_default()); !own.empty()) labels.emplace_back(own);
  for (const std::string& tag : capture.tags) labels.push_back(tag.substr(0, tag.find('=')));
  return labels;
}

/// Holds back messages while the screen is taken, and prints them once it is given back.
class Messages {
 public:
  Messages() {
    log::redirect([this](std::string_view line) {
      const std::scoped_lock lock(mutex_);
      lines_.emplace_back(line);
    });
  }
  Messages(const Messages&) = delete;
  ~Messages() {
    log::redirect({});
    for (const std::string& line : lines_) std::cerr << line << '\n';
  }

  std::string last() {
    const std::scoped_lock lock(mutex_);
    return lines_.empty() ? "" : lines_.back();
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> lines_;
};

class Top {
 public:
  explicit Top(const TopArguments& arguments)
      : dashboard_(arguments.by.value_or("method"), labels_of(arguments.capture), arguments.idle),
        interval_(arguments.interval ? parse_duration(*arguments.interval) : 1s),
        duration_(arguments.duration ? parse_duration(*arguments.duration) : std::chrono::years(100)),
        options_(arguments.capture.parse()),
        pids_(parse_pids(arguments.pids)),
        stats_file_(arguments.capture.stats_file()),
        session_(options_) {}

  void run() {
    session_.start_on(pids_);
    end_ = Clock::now() + duration_;
    next_window_ = Clock::now() + interval_;
    if (!show_live()) print_periodically();
    if (stats_file_) write_stats(*stats_file_, session_.stats());
  }

 private:
  /// Waits for at most `longest`. Returns whether a window was added, as the last always is.
  bool advance(Duration longest, std::span<const int> fds) {
    const auto outcome = session_.run_until(std::min({Clock::now() + longest, next_window_, end_}), fds);
    is_over_ = outcome == Session::Outcome::all_exited || signals_.take() || Clock::now() >= end_;
    if (outcome == Session::Outcome::all_exited) log::info("all the processes have exited");
    if (is_over_) session_.stop();
    if (!is_over_ && Clock::now() < next_window_) return false;
    dashboard_.add(session_.rotate());
    next_window_ = Clock::now() + interval_;
    return true;
  }

  /// Returns false at once if there is no terminal for it.
  bool show_live() {
    Messages messages;
    auto terminal = tui::Terminal::open();
    if (!terminal) return false;
    // A terminal that has gone away stops being one.
    for (bool is_stale = true; !is_over_ && isatty(STDIN_FILENO) != 0;) {
      if (is_stale) terminal->draw(dashboard_, messages.last());
      is_stale = advance(resize_delay, std::array{signals_.fd(), STDIN_FILENO});
      while (const auto key = terminal->read_key()) {
        is_stale = true;
        is_over_ |= key == 'q';
        if (key == 'w') save();
        dashboard_.press(*key);
      }
    }
    terminal.reset();
    print();
    return true;
  }

  void print_periodically() {
    while (!is_over_ && std::cout) {
      if (!advance(interval_, std::array{signals_.fd()})) continue;
      print();
      dashboard_.reset();
    }
  }

  void print() {
    const tui::Page page = dashboard_.page(formats::terminal_width(STDOUT_FILENO), plain_height);
    for (const auto* lines : {&page.heading, &page.table}) {
      for (const std::string& line : *lines) std::cout << line << '\n';
    }
    std::cout << std::endl;
  }

  void save() {
    dashboard_.add(session_.rotate());
    const std::string path = default_profile_path(pids_.front());
    try {
      if (const auto& profile = dashboard_.so_far())
        Outputs({path}, std::nullopt).write(formats::Report(*profile), *profile);
      log::info("wrote " + path);
    } catch (const Error& error) {
      log::error(error.what());
    }
  }

  tui::Dashboard dashboard_;
  Duration interval_;
  Duration duration_;
  session::Options options_;
  std::vector<pid_t> pids_;
  std::optional<OutputFile> stats_file_;
  os::StopSignals signals_;
  Session session_;
  Clock::time_point end_;
  Clock::time_point next_window_;
  bool is_over_ = false;
};

int run_top(const TopArguments& arguments) {
  if (arguments.pids.empty()) throw UsageError("there is nothing to watch", "give -p PID");
  if (arguments.interval && parse_duration(*arguments.interval) < 100ms) {
    throw UsageError("the interval is too short", "give 100ms or more");
  }
  Top(arguments).run();
  return 0;
}

}  // namespace

Command top_command() {
  const auto arguments = std::make_shared<TopArguments>();
  Command command{
      "top",
      "Watch a running process's hottest methods, live",
      "Examples:\n"
      "  sudo rbpf top -p 1234\n"
      "  sudo rbpf top -p 1234 --by app --interval 10 >> hot.log   with no terminal, a table for each interval",
      {
          {"-p,--pid", "PID[,PID...]", "The processes to watch", &arguments->pids},
          {"--by", "VIEW", "The first view: method, line, app, gem, category, pid, thread, or a label such as endpoint",
           &arguments->by},
          {"--idle", "", idle_help, &arguments->idle},
          {"-i,--interval", "DURATION", "The time between refreshes (default 1s)", &arguments->interval},
          {"-d,--duration", "DURATION", "Stop after this long", &arguments->duration},
      },
      [arguments] { return run_top(*arguments); },
  };
  for (Option& option : arguments->capture.options()) command.options.push_back(std::move(option));
  return command;
}

}  // namespace rbpf::cli
