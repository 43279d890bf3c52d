#include "outputs.h"

#include <absl/time/clock.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/formats/collapsed.h"
#include "rbpf/formats/graphs.h"
#include "rbpf/formats/pprof.h"
#include "rbpf/formats/summary.h"
#include "rbpf/formats/viewers.h"

namespace rbpf::cli {

struct Format {
  std::string_view name;
  std::string_view suffix;
  std::string_view other_suffix;
  void (*show)(const formats::Report&, std::ostream&);    ///< either this...
  void (*store)(const profile::Profile&, std::ostream&);  ///< ...or this
};

namespace {

void write_summary_file(const formats::Report& report, std::ostream& out) {
  formats::write_summary(report, out, formats::file_width);
}

constexpr Format all_formats[] = {
    {"pprof", ".pb.gz", ".pprof", nullptr, formats::write_pprof},
    {"html", ".html", ".htm", formats::write_html},
    {"flamegraph", ".svg", ".svg", formats::write_flamegraph},
    {"collapsed", ".folded", ".collapsed", nullptr, formats::write_collapsed},
    {"speedscope", ".speedscope.json", ".speedscope.json", nullptr, formats::write_speedscope},
    {"firefox", ".firefox.json", ".firefox.json", nullptr, formats::write_firefox},
    {"callgrind", ".callgrind", ".callgrind", nullptr, formats::write_callgrind},
    {"summary", ".txt", ".txt", write_summary_file},
};

std::string list(std::string_view Format::*member) {
  std::string text;
  for (const Format& format : all_formats) text.append(text.empty() ? "" : ", ").append(format.*member);
  return text;
}

const Format& format_named(std::string_view name) {
  for (const Format& format : all_formats) {
    if (format.name == name) return format;
  }
  throw UsageError(fmt::format("there is no format '{}'", name), "choose one of " + format_names());
}

const Format& format_of(std::string_view path) {
  if (path == "-") return format_named("summary");
  for (const Format& format : all_formats) {
    if (path.ends_with(format.suffix) || path.ends_with(format.other_suffix)) return format;
  }
  throw UsageError(fmt::format("the name '{}' does not tell the format", path),
                   fmt::format("end it in one of {}, or add -f FORMAT", format_suffixes()));
}

UsageError wrong_format(std::string_view option, std::string_view name, std::initializer_list<std::string_view> names) {
  return {fmt::format("the format {} cannot show {}", name, option),
          fmt::format("choose {}", fmt::join(names, " or "))};
}

}  // namespace

std::string format_names() { return list(&Format::name); }
std::string format_suffixes() { return list(&Format::suffix); }

std::string default_profile_path(pid_t pid) {
  return fmt::format("rbpf-{}-{}.pb.gz", pid, absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
}

Outputs::Outputs(const std::vector<std::string>& paths, const std::optional<std::string>& format) {
  const Format* chosen = format ? &format_named(*format) : nullptr;
  for (const std::string& path : paths) {
    const Format* own = chosen ? chosen : &format_of(path);
    if (path == "-" && own->name == "pprof" && isatty(STDOUT_FILENO) != 0) {
      throw UsageError("pprof is binary, and standard output is a terminal", "add -o FILE, or a pipe");
    }
    outputs_.push_back({OutputFile(path), own});
  }
}

void Outputs::write(const formats::Report& report, const profile::Profile& whole) const {
  std::exception_ptr failure;
  for (const Output& output : outputs_) {
    try {
      const bool fits_screen = output.file.is_stdout() && output.format->name == "summary";
      output.file.write([&](std::ostream& out) {
        if (fits_screen) return formats::write_summary(report, out, formats::terminal_width(STDOUT_FILENO));
        output.format->show ? output.format->show(report, out) : output.format->store(whole, out);
      });
    } catch (const Error& error) {
      if (failure) log::error(error.what());
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Outputs::require_any(std::string_view option, std::initializer_list<std::string_view> names) const {
  for (const Output& output : outputs_) {
    if (std::ranges::count(names, output.format->name) > 0) return;
  }
  require_all(option, names);
}

void Outputs::require_all(std::string_view option, std::initializer_list<std::string_view> names) const {
  for (const Output& output : outputs_) {
    if (std::ranges::count(names, output.format->name) == 0) throw wrong_format(option, output.format->name, names);
  }
}

bool Outputs::uses_stdout() const {
  return std::ranges::any_of(outputs_, [](const Output& output) { return output.file.is_stdout(); });
}

std::optional<std::string> Outputs::first_pprof_path() const {
  for (const Output& output : outputs_) {
    if (output.format->name == "pprof" && !output.file.is_stdout()) return output.file.path();
  }
  return std::nullopt;
}

}  // namespace rbpf::cli
