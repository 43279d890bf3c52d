#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <fmt/core.h>

#include <filesystem>
#include <memory>

#include "command.h"
#include "outputs.h"
#include "rbpf/analysis/filter.h"
#include "rbpf/analysis/idle.h"
#include "rbpf/base/error.h"
#include "rbpf/formats/read.h"

namespace rbpf::cli {
namespace {

using OptionalText = std::optional<std::string>;
using Texts = std::vector<std::string>;

struct ReportArguments {
  Texts inputs, outputs, base;
  OptionalText format, by, annotate, source_root;
  Texts app_roots, focus, ignore, hide, where;
  OptionalText since, until, mode, sample_type;
  OptionalText per, base_per;
  bool fold_gems = false;
  bool app = false;
  bool idle = false;
};

std::optional<analysis::Pattern> any_of(const Texts& expressions) {
  if (expressions.empty()) return std::nullopt;
  return analysis::Pattern(absl::StrJoin(expressions, "|"));
}

analysis::Filters parse_filters(const ReportArguments& arguments) {
  analysis::Filters filters{{},
                            any_of(arguments.focus),
                            any_of(arguments.ignore),
                            any_of(arguments.hide),
                            arguments.app,
                            arguments.fold_gems};
  for (const std::string& condition : arguments.where) {
    const size_t equals = condition.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw UsageError(fmt::format("'{}' is not LABEL=VALUE", condition), "write, say, --where thread=main");
    }
    filters.where[condition.substr(0, equals)].insert(condition.substr(equals + 1));
  }
  return filters;
}

formats::ReadOptions parse_read_options(const ReportArguments& arguments) {
  const int64_t now = absl::GetCurrentTimeNanos();
  formats::ReadOptions options{.mode = arguments.mode, .sample_type = arguments.sample_type, .skips_deleted = true};
  if (arguments.since) options.since = formats::parse_moment(*arguments.since, now);
  if (arguments.until) options.until = formats::parse_moment(*arguments.until, now);
  if (options.since && options.until && options.since->from_start == options.until->from_start &&
      options.since->ns >= options.until->ns) {
    throw UsageError("--since is not before --until", "a bare duration counts back from now, and +10s from the start");
  }
  return options;
}

std::optional<double> parse_count(const OptionalText& text) {
  if (!text) return std::nullopt;
  uint32_t count = 0;
  if (!absl::SimpleAtoi(*text, &count) || count == 0) {
    throw UsageError(fmt::format("'{}' is not a number of requests", *text), "give a positive whole number");
  }
  return count;
}

void refuse_to_replace(const Texts& inputs, const Texts& outputs) {
  for (const std::string& output : outputs) {
    std::error_code absent;
    if (!std::filesystem::is_regular_file(output, absent)) continue;
    for (const std::string& input : inputs) {
      if (std::filesystem::equivalent(input, output, absent)) {
        throw UsageError(fmt::format("'{}' is both an input and an output", output), "write to another path");
      }
    }
  }
}

class ReportCommand {
 public:
  explicit ReportCommand(const ReportArguments& arguments)
      : arguments_(arguments),
        filters_(parse_filters(arguments)),
        read_options_(parse_read_options(arguments)),
        per_(parse_count(arguments.per)),
        base_per_(parse_count(arguments.base_per)),
        annotate_(arguments.annotate),
        outputs_(arguments.outputs.empty() ? Texts{"-"} : arguments.outputs, arguments.format) {
    if (arguments.inputs.empty()) throw UsageError("no profile is given", "name a file or a directory");
    const bool has_base = !arguments.base.empty();
    if (base_per_.has_value() != (has_base && per_)) {
      throw UsageError("costs per request need a count for each profile", "give --per N --base FILE --base-per M");
    }
    if (has_base && annotate_) throw UsageError("--annotate shows one profile", "compare lines with --by line");
    if (has_base) outputs_.require_all("a comparison", {"summary", "html", "flamegraph"});
    if (per_) outputs_.require_any("--per", {"summary", "html", "flamegraph"});
    if (arguments.by) outputs_.require_any("--by", {"summary"});
    if (annotate_) outputs_.require_any("--annotate", {"summary", "html"});
  }

  void run() const {
    const Loaded current = load(arguments_.inputs, read_options_);
    if (arguments_.base.empty()) {
      formats::Report report(current.shown());
      if (per_) report.scale = analysis::Scale::per_request(current.whole, *per_);
      return write(std::move(report), current.whole);
    }
    // The base is from another time, so only times that count from a recording's start can apply to it.
    formats::ReadOptions base_options = read_options_;
    for (auto* moment : {&base_options.since, &base_options.until}) {
      if (*moment && !(*moment)->from_start) moment->reset();
    }
    std::optional<analysis::RequestCounts> requests;
    if (per_ && base_per_) requests = {*base_per_, *per_};
    const auto comparison = analysis::compare(load(arguments_.base, base_options).shown(), current.shown(), requests);
    write(formats::Report(comparison), current.whole);
  }

 private:
  struct Loaded {
    profile::Profile whole;
    std::optional<profile::Profile> busy;

    const profile::Profile& shown() const { return busy ? *busy : whole; }
  };

  Loaded load(const Texts& paths, const formats::ReadOptions& options) const {
    const Texts files = formats::list_profiles(paths);
    refuse_to_replace(files, arguments_.outputs);
    profile::Profile profile = formats::read_profiles(files, options);
    Texts roots;
    for (const std::string& root : arguments_.app_roots) roots.push_back(root_as_recorded(profile, root));
    if (!roots.empty()) profile.metadata.facts["app_root"] = absl::StrJoin(roots, ",");
    for (const auto& [key, values] : filters_.where) analysis::require_label(profile, key);
    // Before the filters, which may remove the frames that tell an idle thread.
    auto busy = arguments_.idle ? std::nullopt : analysis::without_idle(profile);
    if (filters_.describe().empty()) return {std::move(profile), std::move(busy)};
    if (busy) busy = analysis::filter(*busy, filters_);
    return {analysis::filter(profile, filters_), std::move(busy)};
  }

  /// Ruby's paths have their symbolic links resolved, but a profile may come from a machine with other links.
  static std::string root_as_recorded(const profile::Profile& profile, const std::string& root) {
    std::string literal = (std::filesystem::current_path() / root).lexically_normal();
    if (literal.size() > 1 && literal.ends_with('/')) literal.pop_back();
    const bool is_used = std::ranges::any_of(profile.functions, [&](const profile::Function& function) {
      return profile.text(function.file).starts_with(literal + "/");
    });
    std::error_code absent;
    const std::string real = std::filesystem::canonical(literal, absent);
    return is_used || absent ? literal : real;
  }

  void write(formats::Report report, const profile::Profile& whole) const {
    report.by = arguments_.by;
    report.annotate = annotate_;
    report.source_root = arguments_.source_root;
    outputs_.write(report, whole);
  }

  const ReportArguments& arguments_;
  analysis::Filters filters_;
  formats::ReadOptions read_options_;
  std::optional<double> per_;
  std::optional<double> base_per_;
  std::optional<analysis::Pattern> annotate_;
  Outputs outputs_;
};

}  // namespace

Command report_command() {
  const auto arguments = std::make_shared<ReportArguments>();
  ReportArguments& a = *arguments;
  return {
      "report",
      "Summarize, filter, merge, compare and convert profiles",
      "Examples:\n"
      "  rbpf report app.pb.gz                        the costliest lines of your own code\n"
      "  rbpf report app.pb.gz -o app.html            flame graph and tables, in one page\n"
      "  rbpf report app.pb.gz --annotate 'User#save' source with time per line\n"
      "  rbpf report new.pb.gz --base old.pb.gz       what changed\n"
      "  rbpf report app.pb.gz --where 'endpoint=UsersController#show'\n"
      "  rbpf report profiles/ --since 15m --by gem",
      {
          {"profiles", "FILE|DIR", "pprof files or collapsed stacks, gzipped or not; - is standard input", &a.inputs},
          {"-o,--output", "FILE", "Its name picks the format: " + format_suffixes(), &a.outputs},
          {"-f,--format", "FORMAT", format_names(), &a.format},
          {"--by", "KEY", "One full table by method, line, file, gem, category, or a label such as endpoint", &a.by},
          {"--annotate", "RE", "Show the source of the methods whose name or file matches", &a.annotate},
          {"--base", "FILE|DIR", "Compare with this earlier profile", &a.base},
          {"--per", "N", "Show costs per request, N having been served", &a.per},
          {"--base-per", "N", "The requests served in the base", &a.base_per},
          {"--focus", "RE", "Keep only samples with a frame whose name or file matches", &a.focus},
          {"--ignore", "RE", "Drop samples with such a frame", &a.ignore},
          {"--hide", "RE", "Drop such frames, and charge their time to their callers", &a.hide},
          {"--where", "LABEL=VALUE", "Keep only samples with this label", &a.where},
          {"--since", "TIME", "15m (ago), +10s (into the recording), 14:30 or 2027-01-02T14:30:00Z", &a.since},
          {"--until", "TIME", "The end of that range", &a.until},
          {"--idle", "", idle_help, &a.idle},
          {"--fold-gems", "", "Fold each run of a gem's frames into one", &a.fold_gems},
          {"--app", "", "Charge time to the nearest line of the application's own code", &a.app},
          {"--app-root", "DIR", "The application's directories, as the profile's paths have them", &a.app_roots},
          {"--source-root", "DIR", "Where --annotate finds the application's files on this machine", &a.source_root},
          {"-m,--mode", "MODE", "Read only the files recorded in this mode", &a.mode},
          {"--sample-type", "NAME", "Show this sample type, such as samples or alloc_space", &a.sample_type},
      },
      [arguments] {
        ReportCommand(*arguments).run();
        return 0;
      }};
}

}  // namespace rbpf::cli
