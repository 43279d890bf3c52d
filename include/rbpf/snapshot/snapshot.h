// What every thread of a Ruby is doing at one moment, in a live process or a core dump.
#pragma once

#include <sys/types.h>

#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rbpf/base/fd.h"
#include "rbpf/profile/profile.h"
#include "rbpf/ruby/labels.h"
#include "rbpf/ruby/layout.h"

namespace rbpf::snapshot {

struct Options {
  ruby::NameStyle names = ruby::NameStyle::backtrace;
  bool follow_children = true;
  uint32_t max_depth = 2048;
  std::optional<ruby::Layout> layout;
  /// A core dump's libruby, or its executable if it has none, in place of the file that the dump names.
  std::optional<std::string> ruby_file;
};

enum class State { running, runnable, gvl, blocked };

struct Thread {
  std::string name;  ///< Ruby's, else the kernel's, else empty
  pid_t tid = 0;     ///< 0 if it has no native thread, or that is not known
  State state = State::blocked;
  profile::StackId stack = profile::StackId::empty;
  uint32_t ractor = 0;  ///< its place among the live ones; the main one is 0
  int signal = 0;       ///< that it took, and that caused the dump
  bool is_main = false;
  bool holds_gvl = false;
  bool is_approximate = false;
  bool has_unresolved = false;
};

struct Process {
  pid_t pid = 0;
  std::string program;
  std::string ruby_version;
  bool is_stopped = false;
  std::vector<Thread> threads;
  profile::Profile stacks{{}};     ///< has no samples
  std::vector<std::string> notes;  ///< why something is missing or inexact
};

/// Parents come before their children. Throws unless each pid is, or has below it, a Ruby that can be read.
std::vector<Process> take(std::span<const pid_t> pids, const Options& options);

/// `name` is for messages.
Process read_core(Fd file, std::string_view name, const Options& options);

void write_text(std::span<const Process> processes, std::ostream& out);
void write_json(std::span<const Process> processes, std::ostream& out);

}  // namespace rbpf::snapshot
