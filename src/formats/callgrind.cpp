#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include <ostream>

#include "rbpf/formats/viewers.h"
#include "rbpf/profile/tree.h"

namespace rbpf::formats {
namespace {

using namespace profile;

/// As in Callgrind's own files, a function that is already on the stack becomes another, named "function'2". Viewers
/// add up the calls into a function, and would otherwise count that time twice.
struct Callee {
  StringId name;
  StringId file;
  bool is_recursive;
  RBPF_ROW(Callee, name, file, is_recursive)
};

struct Cost {
  int64_t amount = 0;
  uint32_t open = 0;  ///< how often this call is on the stack
};

/// A line of a function, and what it calls, if anything.
using Site = std::tuple<uint32_t, int32_t, std::optional<uint32_t>>;

class CallgrindWriter {
 public:
  CallgrindWriter(const Profile& profile, std::ostream& out) : profile_(profile), out_(out) {}

  void write() {
    count();
    const ValueType& type = profile_.metadata.sample_types.back();
    std::string event = type.unit == "count" ? type.name : type.name + "_" + type.unit;
    std::erase_if(event, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    const int64_t total = profile_.total(profile_.default_column());
    out_ << fmt::format(
        "# callgrind format\nversion: 1\ncreator: rbpf\ncmd: {}\n"
        "desc: Calls: not counted by a sampling profiler, and all given as 1\n"
        "positions: line\nevents: {}\nsummary: {}\n",
        profile_.fact("command"), event.empty() ? "amount" : event, total);
    std::vector<std::pair<Site, int64_t>> sites;
    sites.reserve(costs_.size());
    for (const auto& [site, cost] : costs_) sites.emplace_back(site, cost.amount);
    std::ranges::sort(sites);
    std::optional<uint32_t> current;
    for (const auto& [site, amount] : sites) {
      const auto& [function, line, callee] = site;
      if (std::exchange(current, function) != function) write_function("\nfl", "fn", function);
      if (callee) write_function("cfi", "cfn", *callee);
      if (callee) out_ << "calls=1 " << first_lines_[*callee] << '\n';
      out_ << line << ' ' << amount << '\n';
    }
    if (stackless_ != 0) out_ << "\nfl=???\nfn=(0) (no stack)\n0 " << stackless_ << '\n';
  }

 private:
  void count() {
    struct Activation {
      uint32_t function;
      int32_t line;
      uint32_t outermost;  ///< the function's id when it is not recursive
    };
    const auto self = profile_.self_amounts(profile_.default_column());
    stackless_ = self[StackId::empty];
    std::vector<Activation> path;
    absl::flat_hash_map<uint32_t, uint32_t> depths;
    int64_t passed = 0;
    const auto last_call = [&]() -> Cost& {
      const Activation& caller = path[path.size() - 2];
      return costs_[{caller.function, caller.line, path.back().function}];
    };
    Tree(profile_).walk(
        [&](StackId id) {
          const Frame& frame = profile_.frames[profile_.stacks[id].leaf];
          const Function& function = profile_.functions[frame.function];
          const uint32_t outermost = intern(function, false);
          path.push_back({depths[outermost]++ == 0 ? outermost : intern(function, true), frame.line, outermost});
          if (path.size() > 1 && last_call().open++ == 0) last_call().amount -= passed;
          if (self[id] != 0) costs_[{path.back().function, frame.line, std::nullopt}].amount += self[id];
          passed += self[id];
        },
        [&](StackId) {
          if (path.size() > 1 && --last_call().open == 0) last_call().amount += passed;
          --depths[path.back().outermost];
          path.pop_back();
        });
  }

  uint32_t intern(const Function& function, bool is_recursive) {
    const uint32_t id = functions_.intern({function.name, function.file, is_recursive});
    if (id == first_lines_.size()) first_lines_.push_back(function.first_line);
    return id;
  }

  /// Names are always numbered, since one that starts with a parenthesis would be taken for a number.
  void write_function(std::string_view file_key, std::string_view name_key, uint32_t id) {
    const Callee& function = functions_[id];
    const std::string_view file = function.file == StringId::empty ? "???" : profile_.text(function.file);
    write_name(file_key, files_, std::string(file), index_of(function.file));
    write_name(name_key, names_, profile_.strings[function.name] + (function.is_recursive ? "'2" : ""), id);
  }

  void write_name(std::string_view key, absl::flat_hash_set<size_t>& written, const std::string& name, size_t id) {
    out_ << key << "=(" << id + 1 << ')' << (written.insert(id).second ? " " + name : "") << '\n';
  }

  const Profile& profile_;
  std::ostream& out_;
  Table<uint32_t, Callee> functions_;
  std::vector<int32_t> first_lines_;
  absl::flat_hash_map<Site, Cost> costs_;
  int64_t stackless_ = 0;
  absl::flat_hash_set<size_t> files_;
  absl::flat_hash_set<size_t> names_;
};

}  // namespace

void write_callgrind(const Profile& profile, std::ostream& out) { CallgrindWriter(profile, out).write(); }

}  // namespace rbpf::formats
