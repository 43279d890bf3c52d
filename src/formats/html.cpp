// Joins the sources in html/ and a profile into one page. html/data.js reads what is written here.
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>
#include <sstream>

#include "annotation.h"
#include "gzip.h"
#include "markup.h"
#include "palette.h"
#include "rbpf/base/text.h"
#include "rbpf/formats/graphs.h"
#include "rbpf/formats/json.h"
#include "rbpf/formats/read.h"
#include "rbpf/profile/tree.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

constexpr const char* page =
#include "html_page.inc"
    ;
constexpr const char* styles =
#include "html_styles.inc"
    ;
constexpr const char* modules[] = {
#include "html_modules.inc"
};

/// A page cannot import from itself, so the modules become one.
std::string joined_modules() {
  std::string script;
  for (const char* module : modules) {
    for (const auto line : absl::StrSplit(module, '\n')) {
      if (line.substr(0, 7) != "import ") script.append(line.data(), line.size()).append("\n");
    }
  }
  return script;
}

std::string encode_scale(const Scale& scale) {
  return fmt::format(R"({{"factor":{},"unit":{},"per":{}}})", scale.factor, json::quoted(scale.unit),
                     json::quoted(scale.per));
}

std::string encode_pair(const std::pair<std::string, std::string>& pair) {
  return json::array(std::array{printable(pair.first), printable(pair.second)}, json::quoted);
}

std::string encode_facts(const Metadata& metadata) {
  std::vector<std::pair<std::string, std::string>> facts;
  if (metadata.start_ns != 0) facts.emplace_back("started", format_moment(metadata.start_ns));
  if (metadata.duration.count() > 0) facts.emplace_back("duration", format_duration(metadata.duration));
  if (metadata.period > 0 && metadata.period_type.unit == "nanoseconds") {
    facts.emplace_back("period", format_duration(Duration(metadata.period)));
  }
  facts.insert(facts.end(), metadata.facts.begin(), metadata.facts.end());
  return fmt::format(R"({{"facts":{},"losses":{}}})", json::array(facts, encode_pair),
                     json::array(losses(metadata), json::quoted));
}

class Encoder {
 public:
  explicit Encoder(const Report& report)
      : report_(report),
        profile_(report.profile),
        origins_(find_origins(profile_)),
        methods_(profile_, origins_, By::method) {}

  std::string encode() {
    const Comparison* comparison = report_.comparison;
    const std::string origins = json::array(origin_names, [i = size_t{0}](std::string_view name) mutable {
      const Tint tint = origin_tints[i++];
      return fmt::format(R"({{"name":"{}","hue":{},"saturation":{}}})", name, tint.hue, tint.saturation);
    });
    return fmt::format(
        R"({{"headline":{},"notes":{},"recording":{},"scale":{},"base":{},"origins":{},"methods":{},"frames":{},"labelSets":{},"numbers":"{}"}})",
        json::quoted(headline(report_)), json::array(notes(profile_.metadata), json::quoted),
        encode_facts(profile_.metadata), encode_scale(report_.scale),
        comparison == nullptr ? "null"
                              : fmt::format(R"({{"recording":{},"scale":{}}})", encode_facts(comparison->base_metadata),
                                            encode_scale(comparison->base_scale)),
        origins, encode_methods(), encode_frames(), encode_label_sets(), encode_numbers());
  }

 private:
  std::string encode_methods() const {
    const Code none;
    Column<GroupId, const Code*> codes(methods_.groups(), &none);
    for_each_row(profile_.frames,
                 [&](FrameId id, const Frame& frame) { codes[methods_.of_frame(id)] = &origins_[frame.function]; });
    return json::array(methods_.groups(), [&, id = uint32_t{0}](const Group& method) mutable {
      const Code& code = *codes[GroupId{id++}];
      return fmt::format("[{},{},{},{},{},{}]", json::quoted(method.name), json::quoted(method.place),
                         index_of(code.origin), json::quoted(code.gem), json::quoted(code.category),
                         code.serves_caller);
    });
  }

  std::string encode_frames() {
    return json::array(profile_.frames, [&, id = uint32_t{0}](const Frame& frame) mutable {
      return fmt::format("[{},{},{}]", index_of(methods_.of_frame(FrameId{id++})), frame.line,
                         json::quoted(source_line(frame)));
    });
  }

  std::string_view source_line(const Frame& frame) {
    const Function& function = profile_.functions[frame.function];
    if (!report_.annotate || frame.line <= 0 || !report_.annotate->matches(profile_, function)) return "";
    const auto [entry, is_new] = sources_.try_emplace(function.file);
    if (is_new) entry->second = read_source(report_, function, origins_[frame.function]);
    const Source& source = entry->second;
    return frame.line <= std::ssize(source.lines) ? std::string_view(source.lines[frame.line - 1]) : "";
  }

  std::string encode_label_sets() const {
    return json::array(profile_.label_sets, [&](const LabelSet& labels) {
      return json::array(labels, [&](const Label& label) {
        return encode_pair({profile_.strings[label.key], profile_.value_of(label)});
      });
    });
  }

  /// Stacks and samples are nearly all of the page, so they go as varints, gzipped.
  std::string encode_numbers() const {
    std::string bytes;
    const auto add = [&](uint64_t number) { protozero::add_varint_to_buffer(&bytes, number); };
    Column<StackId, uint32_t> ranks(profile_.stacks);
    uint32_t count = 0;
    uint32_t returns = 0;
    add(profile_.stacks.size());
    Tree(profile_).walk(
        [&](StackId id) {
          ranks[id] = ++count;
          add(std::exchange(returns, 0));
          add(index_of(profile_.stacks[id].leaf));
        },
        [&](StackId) { ++returns; });

    // The page has no timeline, so samples that differ only in time become one.
    std::map<std::pair<uint32_t, LabelSetId>, std::array<int64_t, 2>> samples;
    for_each_row(profile_.samples, [&](size_t index, const Sample& sample) {
      auto& [current, base] = samples[{ranks[sample.stack], sample.labels}];
      current += profile_.amount(index);
      if (report_.comparison != nullptr) base += profile_.values(index)[report_.comparison->base_scale.column];
    });
    add(samples.size());
    for (uint32_t previous = 0; const auto& [key, values] : samples) {
      add(key.first - std::exchange(previous, key.first));
      add(index_of(key.second));
      for (const int64_t value : values) add(value);
    }

    std::ostringstream packed;
    GzipWriter gzip(packed);
    gzip.write(bytes);
    gzip.finish();
    return absl::Base64Escape(packed.str());
  }

  const Report& report_;
  const Profile& profile_;
  Origins origins_;
  Grouping methods_;
  std::map<StringId, Source> sources_;
};

}  // namespace

void write_html(const Report& report, std::ostream& out) {
  // One pass, so that nothing in a profile is taken for a placeholder.
  out << absl::StrReplaceAll(page, {{"{{title}}", escape_markup(headline(report))},
                                    {"/* styles */", styles},
                                    {"/* profile */", Encoder(report).encode()},
                                    {"/* modules */", joined_modules()}});
}

}  // namespace rbpf::formats
