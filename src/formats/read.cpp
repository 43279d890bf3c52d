#include "rbpf/formats/read.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <filesystem>
#include <numeric>

#include "input.h"
#include "parser.h"
#include "rbpf/base/error.h"
#include "rbpf/base/log.h"
#include "rbpf/profile/merge.h"
#include "timeline.h"

namespace rbpf::formats {
namespace {

using namespace profile;
using namespace std::string_view_literals;
namespace fs = std::filesystem;

/// No sum of values can overflow while their total is below this.
constexpr int64_t max_total = INT64_MAX / 2;

bool named_collapsed(std::string_view path) { return path.ends_with(".folded") || path.ends_with(".collapsed"); }

bool named_profile(std::string_view name) {
  if (name.starts_with('.')) return false;
  if (name.ends_with(".gz")) name.remove_suffix(3);
  return name.ends_with(".pb") || name.ends_with(".pprof") || named_collapsed(name);
}

void refuse_other_kinds(std::string_view bytes) {
  constexpr std::string_view use_original = "give a pprof file or collapsed stacks";
  constexpr std::array<std::array<std::string_view, 3>, 12> kinds = {{
      {"\xFF\xFE", "UTF-16 text", "save it as UTF-8"},
      {"\xFE\xFF", "UTF-16 text", "save it as UTF-8"},
      {"{\"", "JSON", use_original},
      {"<!doctype", "an HTML page", use_original},
      {"<?xml", "XML or SVG", use_original},
      {"# callgrind", "a callgrind file", use_original},
      {"PK\3\4", "a zip archive", "unzip it first"},
      {"\177ELF", "a program or a core dump", use_original},
      {"PERFILE2", "a perf.data file", "collapse the output of 'perf script' first"},
      {"heap profile:", "in pprof's old text format", "convert it with 'go tool pprof -proto'"},
      {"rbspy0", "rbspy's raw data", "convert it with 'rbspy report --format pprof'"},
      {"\4\b{", "a stackprof dump", "convert it with 'stackprof --stackcollapse'"},
  }};
  for (const auto& [signature, kind, remedy] : kinds) {
    if (bytes.starts_with(signature)) throw Error(fmt::format("it is {}", kind), remedy);
  }
}

std::unique_ptr<Parser> parser_for(std::string_view path, std::string_view bytes) {
  // An idle process leaves a collapsed file with no line.
  if (bytes.empty() && !named_collapsed(path)) throw Error("it is empty", "copy or record it again");
  if (bytes.empty()) log::warn(fmt::format("'{}' is empty", path));
  refuse_other_kinds(bytes);
  // Every pprof file soon has a 0 or an 8, for its first string or a field numbered 1. Text has neither.
  const bool is_binary = bytes.substr(0, 4096).find_first_of("\0\b"sv) != std::string_view::npos;
  return is_binary ? pprof_parser(bytes) : collapsed_parser(bytes);
}

std::string names_of(const std::vector<ValueType>& types) {
  return absl::StrJoin(types, ", ", [](std::string* text, const ValueType& type) { *text += type.name; });
}

std::string mode_of(const Metadata& metadata) {
  return metadata.facts.contains("mode") ? metadata.facts.at("mode") : metadata.sample_types.back().name;
}

Duration length_of_union(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::start);
  int64_t length = 0;
  int64_t reached = 0;
  for (const Interval& interval : intervals) {
    length += std::max<int64_t>(0, interval.end - std::max(interval.start, reached));
    reached = std::max(reached, interval.end);
  }
  return Duration(length);
}

/// Runs `work`, and puts the file's name in front of any error.
template <typename Work>
void reading(const std::string& path, Work work) {
  try {
    work();
  } catch (const Error& error) {
    throw error.prefixed(fmt::format("cannot read '{}'", path));
  }
}

class Merger : SampleSink {
 public:
  Merger(const std::vector<std::string>& files, const ReadOptions& options) : files_(files), options_(options) {}

  Profile run() && {
    std::vector<std::optional<Interval>> intervals(files_.size());
    for (size_t i = 0; is_timed() && i < files_.size(); ++i)
      reading(files_[i], [&] { intervals[i] = peek(files_[i]); });
    for (size_t i = 0; i < files_.size(); ++i) {
      const std::optional<Interval>& interval = intervals[i];
      if (!interval || overlaps(*interval)) reading(files_[i], [&] { read(files_[i]); });
    }
    if (deleted_files_ > 0)
      log::info(fmt::format("{} of the files were deleted before they were read", deleted_files_));
    if (!merged_) return nothing_found();
    if (uncut_files_ > 0) {
      log::info(
          fmt::format("--since or --until falls inside {} of the files; having no timeline, each goes by its middle",
                      uncut_files_));
    }
    merged_->metadata.duration = length_of_union(covered_) + undated_;
    return std::move(*merged_);
  }

 private:
  bool is_timed() const { return options_.since || options_.until; }

  int64_t resolve(const std::optional<Moment>& moment, int64_t otherwise) const {
    return moment ? moment->ns + (moment->from_start ? all_.start : 0) : otherwise;
  }
  Interval wanted() const { return {resolve(options_.since, 0), resolve(options_.until, INT64_MAX)}; }
  bool overlaps(Interval file) const {
    return file.start < wanted().end && std::max(file.start, file.end - 1) >= wanted().start;
  }

  Interval note_interval(const Metadata& metadata) {
    if (metadata.start_ns == 0) throw Error("it does not say when it was recorded", "leave out --since and --until");
    return note({metadata.start_ns, metadata.start_ns + metadata.duration.count()});
  }

  Interval note(Interval file) {
    all_ = {std::min(all_.start, file.start), std::max(all_.end, file.end)};
    return file;
  }

  bool load(const std::string& path, size_t enough = SIZE_MAX) {
    try {
      read_input(path, contents_, enough);
      return true;
    } catch (const MissingFile&) {
      if (!options_.skips_deleted) throw;
      return false;
    }
  }

  /// Empty for a pipe, which can be read only once.
  std::optional<Interval> peek(const std::string& path) {
    std::error_code ignored;
    if (path == "-" || !fs::is_regular_file(path, ignored)) return std::nullopt;
    if (!load(path, 32)) return std::nullopt;
    if (const auto interval = leading_interval(contents_)) return note(*interval);
    if (!load(path)) return std::nullopt;
    return note_interval(parser_for(path, contents_)->metadata());
  }

  void read(const std::string& path) {
    if (!load(path)) {
      ++deleted_files_;
      return;
    }
    const auto parser = parser_for(path, contents_);
    Metadata metadata = parser->metadata();
    if (options_.mode && mode_of(metadata) != *options_.mode) return;
    stretch_column_ = is_timed() ? stretch_column(metadata) : std::nullopt;
    period_ = metadata.period;
    choose_columns(metadata, parser->default_column());
    if (!merged_) {
      merged_.emplace(Metadata{metadata.sample_types, metadata.period_type, metadata.period});
      first_path_ = path;
    } else if (metadata.sample_types != merged_->metadata.sample_types) {
      throw Error(fmt::format("it measures {}, but '{}' measures {}", names_of(metadata.sample_types), first_path_,
                              names_of(merged_->metadata.sample_types)),
                  "pick one kind with --mode, or report on them apart");
    }

    const Interval file = is_timed() ? note_interval(metadata)
                                     : Interval{metadata.start_ns, metadata.start_ns + metadata.duration.count()};
    middle_ = std::midpoint(file.start, file.end);
    has_timeline_ = false;
    parser->parse(*merged_, *this);
    if (const auto part = part_taken(file)) {
      metadata.start_ns = part->start;
      if (part->start == 0) undated_ = std::min(undated_ + metadata.duration, Duration(max_total));
      if (part->start != 0) covered_.push_back(*part);
      metadata.duration = {};
      merge(merged_->metadata, metadata);
    }
  }

  std::optional<Interval> part_taken(Interval file) {
    const Interval part = {std::max(file.start, wanted().start), std::min(file.end, wanted().end)};
    if (!overlaps(file) || part.start > part.end) return std::nullopt;
    if (has_timeline_ || part == file) return part;
    if (files_.size() == 1) {
      throw Error("it has no timeline, so --since and --until cannot cut it", "record with --timeline");
    }
    ++uncut_files_;
    return wants(0) ? std::optional(file) : std::nullopt;
  }

  /// Moves the sample type that is to be the default to the end.
  void choose_columns(Metadata& metadata, size_t default_column) {
    std::vector<ValueType>& types = metadata.sample_types;
    if (options_.sample_type) {
      default_column = std::ranges::find(types, *options_.sample_type, &ValueType::name) - types.begin();
      if (default_column == types.size()) {
        throw Error(fmt::format("it has no sample type '{}'", *options_.sample_type), "it has " + names_of(types));
      }
      types = {types[default_column]};
      columns_ = {default_column};
      return;
    }
    columns_.resize(types.size());
    std::iota(columns_.begin(), columns_.end(), 0);
    std::swap(columns_[default_column], columns_.back());
    std::swap(types[default_column], types.back());
  }

  bool wants(int64_t timestamp_ns) override {
    has_timeline_ |= timestamp_ns != 0;
    const int64_t time = timestamp_ns != 0 ? timestamp_ns : middle_;
    // A stretch that ends too late may still begin in time.
    return time >= wanted().start && (time < wanted().end || (stretch_column_ && timestamp_ns != 0));
  }

  void add(const Sample& whole, std::span<const int64_t> values) override {
    const bool is_stretch = stretch_column_ && whole.timestamp_ns != 0;
    const Stretch stretch(whole.timestamp_ns, is_stretch ? values[*stretch_column_] : 0, period_);
    const int64_t from = is_stretch ? stretch.ticks_before(wanted().start) : 0;
    const int64_t to = is_stretch ? stretch.ticks_before(wanted().end) : 1;
    if (from >= to) return;
    const Sample sample{whole.stack, whole.labels, stretch.time_of(to - 1)};
    values_.clear();
    for (const size_t column : columns_) {
      const int64_t value = is_stretch ? stretch.share(values[column], from, to) : values[column];
      if (values[column] < 0)
        throw Error("it has a negative value, as a difference does", "compare two profiles with --base");
      if (value > max_total - total_)
        throw Error("its values add up past the limit of 2^62", "check where it came from");
      total_ += value;
      values_.push_back(value);
    }
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): read() makes it before it parses.
    merged_->add(sample, values_);
  }

  Profile nothing_found() const {
    if (options_.mode && !is_timed()) {
      throw Error(fmt::format("no file was recorded in the mode '{}'", *options_.mode), "check --mode");
    }
    if (all_.start <= all_.end) {
      log::warn(fmt::format("no file fits; they were recorded from {} to {}", format_moment(all_.start),
                            format_moment(all_.end)));
    }
    return Profile({.sample_types = {{"samples", "count"}}});
  }

  const std::vector<std::string>& files_;
  const ReadOptions& options_;
  std::optional<Profile> merged_;
  std::string first_path_;
  Interval all_ = {INT64_MAX / 2, 0};
  std::vector<Interval> covered_;
  Duration undated_{};
  size_t uncut_files_ = 0;
  size_t deleted_files_ = 0;
  int64_t total_ = 0;

  // The file being read.
  std::string contents_;
  std::vector<size_t> columns_;
  std::vector<int64_t> values_;
  int64_t middle_ = 0;
  int64_t period_ = 0;
  std::optional<size_t> stretch_column_;
  bool has_timeline_ = false;
};

}  // namespace

std::vector<std::string> list_profiles(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      if (path != "-" && error == std::errc::no_such_file_or_directory) reading(path, [] { throw MissingFile(); });
      files.push_back(path);
      continue;
    }
    std::vector<std::string> found;
    for (fs::recursive_directory_iterator entry(path, error); !error && entry != fs::end(entry);
         entry.increment(error)) {
      std::error_code gone;
      if (named_profile(entry->path().filename().string()) && entry->is_regular_file(gone))
        found.push_back(entry->path());
    }
    if (error) throw os_error(fmt::format("cannot list '{}'", path), error.value(), "run as its owner, or with sudo");
    if (found.empty()) {
      throw Error(fmt::format("there is no profile in '{}'", path),
                  "their names must end in .pb.gz, .pprof, .folded or .collapsed");
    }
    std::ranges::sort(found);
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

Profile read_profiles(const std::vector<std::string>& files, const ReadOptions& options) {
  return Merger(files, options).run();
}

}  // namespace rbpf::formats
