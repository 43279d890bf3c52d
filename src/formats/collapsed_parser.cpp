#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>
#include <re2/re2.h>

#include <charconv>

#include "parser.h"
#include "rbpf/base/error.h"

namespace rbpf::formats {
namespace {

using namespace profile;

constexpr std::string_view blanks = " \t";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Takes `text` up to `end`, and drops the separator there.
std::string_view take(std::string_view& text, size_t end) {
  const std::string_view first = text.substr(0, end);
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

class CollapsedParser : public Parser {
 public:
  explicit CollapsedParser(std::string_view text) : text_(text) {}

  Metadata metadata() const override { return {.sample_types = {{"samples", "count"}}}; }
  size_t default_column() const override { return 0; }

  void parse(Profile& tables, SampleSink& sink) override {
    if (!sink.wants(0)) return;
    for (size_t number = 1; !text_.empty(); ++number) {
      // A carriage return ends a line too, and counts as part of the line feed after it.
      for (std::string_view lines = take(text_, text_.find('\n')); !lines.empty();) {
        std::string_view line = take(lines, lines.find('\r'));
        // Joining files with cat leaves their byte order marks in the middle.
        if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
        line = trimmed(line);
        if (!line.empty() && !line.starts_with("# ")) parse_line(line, number, tables, sink);
      }
    }
  }

 private:
  void parse_line(std::string_view line, size_t number, Profile& tables, SampleSink& sink) {
    const size_t gap = line.find_last_of(blanks);
    const std::string_view digits = line.substr(gap + 1);
    int64_t count = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
    if (gap == std::string_view::npos || error != std::errc() || end != digits.end()) {
      throw Error(
          fmt::format("line {} does not end in a whole number of samples, so it is cut short or no profile", number),
          "rbpf reads pprof files, and collapsed stacks such as 'main;work 12'");
    }
    StackId stack = StackId::empty;
    for (std::string_view frames = trimmed(line.substr(0, gap)); !frames.empty();) {
      const std::string_view frame = take(frames, frames.find(';'));
      if (frame.empty()) continue;
      const auto [entry, is_new] = frames_.try_emplace(frame);
      if (is_new) entry->second = intern_frame(frame, tables);
      stack = tables.push(stack, entry->second);
    }
    sink.add({stack}, {&count, 1});
  }

  static FrameId intern_frame(std::string_view text, Profile& tables) {
    static const RE2 rbspy_frame(R"((.+?) - (?:\(unknown\)|(.+):(\d{1,9})))", RE2::Latin1);
    std::string name(text);
    std::string file;
    std::string line;
    RE2::FullMatch({text.data(), text.size()}, rbspy_frame, &name, &file, &line);
    if (file == "unknown") file.clear();
    return tables.frames.intern(
        {tables.intern_function(name, file, 0, guess_mapping(name)), line.empty() ? 0 : std::stoi(line)});
  }

  std::string_view text_;
  absl::flat_hash_map<std::string_view, FrameId> frames_;
};

}  // namespace

std::unique_ptr<Parser> collapsed_parser(std::string_view text) { return std::make_unique<CollapsedParser>(text); }

}  // namespace rbpf::formats
