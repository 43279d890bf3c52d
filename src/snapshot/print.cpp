#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <ostream>

#include "rbpf/base/text.h"
#include "rbpf/formats/json.h"
#include "rbpf/snapshot/snapshot.h"

namespace rbpf::snapshot {
namespace {

constexpr size_t line_width = 100;
constexpr std::array<std::string_view, 4> state_names{"running", "runnable", "gvl", "blocked"};

std::string_view name_of(State state) { return state_names.at(static_cast<size_t>(state)); }

std::string counted(size_t count) { return fmt::format("{} thread{}", count, count == 1 ? "" : "s"); }

/// Calls `visit(function, line)` for each frame, the leaf first.
template <typename Visit>
void for_each_frame(const profile::Profile& stacks, profile::StackId stack, Visit visit) {
  for (; stack != profile::StackId::empty; stack = stacks.stacks[stack].caller) {
    const profile::FrameId frame = stacks.stacks[stack].leaf;
    visit(stacks.function_of(frame), stacks.frames[frame].line);
  }
}

std::string title_of(const Thread& thread) {
  std::vector<std::string> details;
  if (thread.is_main) details.emplace_back("main");
  if (thread.tid) details.push_back(fmt::format("tid {}", thread.tid));
  if (thread.holds_gvl) details.emplace_back(thread.ractor ? "holds its Ractor's GVL" : "holds the GVL");
  if (thread.is_approximate) details.emplace_back("approximate stack");
  if (thread.signal) details.push_back(fmt::format("got signal {}: {}", thread.signal, strsignal(thread.signal)));
  const std::string name = thread.name.empty() ? "unnamed" : '"' + printable(thread.name) + '"';
  return details.empty() ? name : fmt::format("{} ({})", name, absl::StrJoin(details, ", "));
}

void write_heading(const Process& process, std::ostream& out) {
  std::vector<std::string> counts;
  for (const State state : {State::running, State::runnable, State::gvl, State::blocked}) {
    const auto count = std::ranges::count(process.threads, state, &Thread::state);
    if (count > 0) counts.push_back(fmt::format("{} {}", count, name_of(state)));
  }
  out << "Process" << (process.pid ? fmt::format(" {} ({})", process.pid, printable(process.program)) : "")
      << fmt::format(", Ruby {}{}: {}", printable(process.ruby_version), process.is_stopped ? ", stopped" : "",
                     counted(process.threads.size()))
      << (counts.empty() ? "" : fmt::format(" ({})", absl::StrJoin(counts, ", "))) << '\n';
  if (std::ranges::none_of(process.threads, &Thread::holds_gvl)) out << "No thread holds the GVL.\n";
}

/// `threads` have one stack, and are sorted by state.
void write_group(const Process& process, std::span<const Thread* const> threads, std::ostream& out) {
  for (auto next = threads.begin(); next != threads.end();) {
    const State state = (*next)->state;
    const auto end = std::find_if(next, threads.end(), [&](const Thread* thread) { return thread->state != state; });
    std::string line = fmt::format("{:<8}{}", name_of(state), end - next > 1 ? ' ' + counted(end - next) + ':' : "");
    for (const auto first = next; next != end; ++next) {
      const std::string title = ' ' + title_of(**next) + (next + 1 == end ? "" : ",");
      if (next != first && line.size() + title.size() > line_width)
        out << std::exchange(line, std::string(8, ' ')) << '\n';
      line += title;
    }
    out << line << '\n';
  }
  const profile::Profile& stacks = process.stacks;
  if (threads[0]->stack == profile::StackId::empty) out << "    (no Ruby frames)\n";
  for_each_frame(stacks, threads[0]->stack, [&](const profile::Function& function, int32_t line) {
    out << "    " << stacks.text(function.name);
    if (stacks.mapping_of(function) == profile::ruby_mapping) out << "  " << stacks.text(function.file);
    out << (line ? fmt::format(":{}\n", line) : "\n");
  });
}

/// The threads by stack. Those that hold a GVL come first, and then the more active before the less.
std::vector<std::vector<const Thread*>> groups_of(const Process& process) {
  std::vector<const Thread*> threads;
  for (const Thread& thread : process.threads) threads.push_back(&thread);
  std::ranges::stable_sort(threads, {},
                           [](const Thread* thread) { return std::pair(!thread->holds_gvl, thread->state); });
  std::vector<std::vector<const Thread*>> groups;
  absl::flat_hash_map<profile::StackId, size_t> places;
  for (const Thread* thread : threads) {
    const auto [place, is_new] = places.try_emplace(thread->stack, groups.size());
    (is_new ? groups.emplace_back() : groups[place->second]).push_back(thread);
  }
  return groups;
}

std::string json_text(std::string_view bytes) { return formats::json::quoted(printable(bytes)); }

void write_json(const Process& process, const Thread& thread, std::ostream& out) {
  out << fmt::format(R"({{"name":{},"tid":{},"state":"{}","holds_gvl":{},"main":{},"ractor":{},"approximate":{},)",
                     json_text(thread.name), thread.tid ? std::to_string(thread.tid) : "null", name_of(thread.state),
                     thread.holds_gvl, thread.is_main, thread.ractor, thread.is_approximate)
      << (thread.signal ? fmt::format(R"("signal":{},)", thread.signal) : "") << R"("frames":[)";
  const profile::Profile& stacks = process.stacks;
  const char* separator = "";
  for_each_frame(stacks, thread.stack, [&](const profile::Function& function, int32_t line) {
    out << fmt::format(R"({}{{"name":{},"file":{},"line":{}}})", std::exchange(separator, ","),
                       formats::json::quoted(stacks.text(function.name)),
                       formats::json::quoted(stacks.text(function.file)), line);
  });
  out << "]}";
}

}  // namespace

void write_text(std::span<const Process> processes, std::ostream& out) {
  for (const Process& process : processes) {
    if (&process != processes.data()) out << '\n';
    write_heading(process, out);
    for (const std::vector<const Thread*>& group : groups_of(process)) write_group(process, group, out << '\n');
  }
}

void write_json(std::span<const Process> processes, std::ostream& out) {
  out << R"({"processes":[)";
  for (const Process& process : processes) {
    out << fmt::format(R"({}{{"pid":{},"program":{},"ruby_version":{},"stopped":{},"notes":{},"threads":[)",
                       &process == processes.data() ? "" : ",", process.pid, json_text(process.program),
                       json_text(process.ruby_version), process.is_stopped,
                       formats::json::array(process.notes, json_text));
    for (const Thread& thread : process.threads) {
      write_json(process, thread, out << (&thread == process.threads.data() ? "\n" : ",\n"));
    }
    out << "]}";
  }
  out << "]}\n";
}

}  // namespace rbpf::snapshot
