#include "outputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>

#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/formats/collapsed.h"
#include "rbpf/formats/pprof.h"
#include "rbpf/formats/summary.h"

namespace rbpf::cli {

struct Format {
  std::string_view name;
  std::vector<std::string_view> suffixes;
  void (*write)(const profile::Profile&, std::ostream&);
};

namespace {

const Format all_formats[] = {
    {"pprof", {".pb.gz", ".pprof"}, formats::write_pprof},
    {"collapsed", {".folded", ".collapsed"}, formats::write_collapsed},
    {"summary", {".txt"}, formats::write_summary},
};

const Format& format_named(std::string_view name) {
  for (const Format& format : all_formats) {
    if (format.name == name) return format;
  }
  throw UsageError(fmt::format("there is no format '{}'", name), "choose pprof, collapsed or summary");
}

const Format& format_of(std::string_view path) {
  if (path == "-") return format_named("summary");
  for (const Format& format : all_formats) {
    if (std::ranges::any_of(format.suffixes, [&](std::string_view suffix) { return path.ends_with(suffix); })) {
      return format;
    }
  }
  throw UsageError(fmt::format("the name '{}' does not tell the format", path),
                   "end it in .pb.gz, .folded or .txt, or add -f FORMAT");
}

}  // namespace

Outputs::Outputs(const std::vector<std::string>& paths, const std::optional<std::string>& format) {
  const Format* chosen = format ? &format_named(*format) : nullptr;
  for (const std::string& path : paths) {
    const Format* own = chosen ? chosen : &format_of(path);
    outputs_.push_back({OutputFile(path), own});
  }
}

void Outputs::write(const profile::Profile& profile) const {
  std::optional<Error> failure;
  for (const Output& output : outputs_) {
    try {
      output.file.write([&](std::ostream& out) { output.format->write(profile, out); });
    } catch (const Error& error) {
      if (failure) log::error(failure->what());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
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
