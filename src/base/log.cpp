#include "rbpf/base/log.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "rbpf/base/text.h"

namespace rbpf::log {
namespace {

std::mutex mutex;
bool is_quiet = false;
bool status_shown = false;
std::function<void(std::string_view)> redirected;

// A closed terminal must not end a recording, so failures to write are ignored.
void replace_status(const std::string& text) {
  std::fputs(((status_shown ? "\r\033[K" : "") + text).c_str(), stderr);
  status_shown = !text.empty() && text.back() != '\n';
}

void write(std::string_view level, std::string_view message) {
  const std::string line = fmt::format("rbpf: {}{}", level, printable(message));
  const std::scoped_lock lock(mutex);
  if (redirected) return redirected(line);
  replace_status(line + '\n');
}

}  // namespace

void info(std::string_view message) {
  if (!is_quiet) write("", message);
}

void warn(std::string_view message) { write("warning: ", message); }

void error(std::string_view message) { write("error: ", message); }

void status(std::string_view line) {
  winsize size{};
  if (is_quiet || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return;
  const std::scoped_lock lock(mutex);
  // A line that wraps could not be replaced.
  replace_status(printable(line.substr(0, size.ws_col > 0 ? size.ws_col - 1U : line.size())));
}

void set_quiet(bool quiet) { is_quiet = quiet; }

void redirect(std::function<void(std::string_view)> sink) {
  const std::scoped_lock lock(mutex);
  redirected = std::move(sink);
}

}  // namespace rbpf::log
