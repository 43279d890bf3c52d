// Version 48 of the processed format, which the viewer upgrades as it loads. Each thread has tables of its own.
#include "json.h"
#include "rbpf/analysis/origin.h"
#include "rbpf/formats/viewers.h"
#include "timeline.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

/// By Origin. The viewer takes the grey one as its default.
constexpr std::array<std::string_view, origin_names.size()> colours = {"green", "blue",  "purple", "yellow",
                                                                       "red",   "brown", "orange", "grey"};

double milliseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

template <typename Range>
std::string all(std::string_view value, const Range& rows) {
  return json::array(rows, [&](const auto&) { return value; });
}

/// How samples are weighted and spaced.
struct Weights {
  explicit Weights(const Profile& profile)
      : column(weight_column(profile)),
        unit(profile.metadata.sample_types[column].unit),
        interval_ms(column == profile.default_column() ? 1 : milliseconds(profile.metadata.period)) {}

  std::string_view type() const { return unit == "nanoseconds" ? "tracing-ms" : unit == "bytes" ? "bytes" : "samples"; }
  double of(std::span<const int64_t> values) const {
    return unit == "nanoseconds" ? milliseconds(values[column]) : static_cast<double>(values[column]);
  }

  size_t column;
  std::string unit;
  double interval_ms;
};

class ThreadWriter {
 public:
  ThreadWriter(const Profile& profile, const Origins& origins, const Thread& thread)
      : profile_(profile), origins_(origins), thread_(thread), weights_(profile) {}

  void write(std::ostream& out) {
    // Each table adds to the one after it.
    out << fmt::format(
        R"({{"name":{},"processName":"ruby","pid":{},"tid":{},"isMainThread":{},"processType":"default",)",
        json::quoted(thread_.name), json::quoted(thread_.pid),
        json::quoted(thread_.tid.empty() ? thread_.title() : thread_.tid), thread_.pid == thread_.tid);
    out << R"("processStartupTime":0,"processShutdownTime":null,"registerTime":0,"unregisterTime":null,)"
           R"("pausedRanges":[],)"
           R"("markers":{"data":[],"name":[],"startTime":[],"endTime":[],"phase":[],"category":[],"length":0},)"
           R"("resourceTable":{"lib":[],"name":[],"host":[],"type":[],"length":0},)"
           R"("nativeSymbols":{"libIndex":[],"address":[],"name":[],"functionSize":[],"length":0})";
    write_samples(out);
    write_stacks(out);
    write_frames(out);
    write_functions(out);
    out << R"(,"stringArray":)" << json::array(strings_, [&](StringId id) { return json::quoted(profile_.text(id)); })
        << '}';
  }

 private:
  /// Callers must come before their callees.
  std::string stack_index(StackId id) {
    std::vector<StackId> missing;
    for (StackId up = id; up != StackId::empty && !stacks_.find(up); up = profile_.stacks[up].caller)
      missing.push_back(up);
    for (; !missing.empty(); missing.pop_back()) stacks_.intern(missing.back());
    return id == StackId::empty ? "null" : std::to_string(stacks_.intern(id));
  }

  size_t category(FrameId frame) const { return index_of(origins_[profile_.frames[frame].function].origin); }

  /// Without these, the viewer's graph of a thread shows the gaps between samples as busy.
  std::string cpu_deltas() const {
    if (profile_.metadata.sample_types.back() != ValueType{"cpu", "nanoseconds"}) return "";
    return fmt::format(R"("threadCPUDelta":{},)",
                       json::array(thread_.samples, [&](uint32_t i) { return profile_.amount(i); }));
  }

  void write_samples(std::ostream& out) {
    double laid = 0;
    const auto weight = [&](uint32_t index) { return weights_.of(profile_.values(index)); };
    const auto time = [&](uint32_t index) {
      const int64_t timestamp = profile_.samples[index].timestamp_ns;
      if (timestamp != 0) return laid = std::max(laid, milliseconds(timestamp - profile_.metadata.start_ns));
      // Samples with no time come first, and must not push the others along.
      const bool has_timeline = profile_.samples[thread_.samples.back()].timestamp_ns != 0;
      return has_timeline ? 0 : std::exchange(laid, laid + weight(index) * weights_.interval_ms);
    };
    out << fmt::format(R"(,"samples":{{"stack":{},"time":{},"weight":{},"weightType":"{}",{}"length":{}}})",
                       json::array(thread_.samples, [&](uint32_t i) { return stack_index(profile_.samples[i].stack); }),
                       json::array(thread_.samples, time), json::array(thread_.samples, weight), weights_.type(),
                       cpu_deltas(), thread_.samples.size());
  }

  void write_stacks(std::ostream& out) {
    out << fmt::format(R"(,"stackTable":{{"prefix":{},"frame":{},"category":{},"subcategory":{},"length":{}}})",
                       json::array(stacks_, [&](StackId id) { return stack_index(profile_.stacks[id].caller); }),
                       json::array(stacks_, [&](StackId id) { return frames_.intern(profile_.stacks[id].leaf); }),
                       json::array(stacks_, [&](StackId id) { return category(profile_.stacks[id].leaf); }),
                       all("0", stacks_), stacks_.size());
  }

  static std::string line_or_null(int32_t line) { return line > 0 ? std::to_string(line) : "null"; }

  void write_frames(std::ostream& out) {
    out << fmt::format(
        R"(,"frameTable":{{"func":{0},"line":{1},"category":{2},"address":{3},"inlineDepth":{4},)"
        R"("subcategory":{4},"nativeSymbol":{5},"innerWindowID":{5},"implementation":{5},"column":{5},)"
        R"("length":{6}}})",
        json::array(frames_, [&](FrameId id) { return functions_.intern(profile_.frames[id].function); }),
        json::array(frames_, [&](FrameId id) { return line_or_null(profile_.frames[id].line); }),
        json::array(frames_, [&](FrameId id) { return category(id); }), all("-1", frames_), all("0", frames_),
        all("null", frames_), frames_.size());
  }

  void write_functions(std::ostream& out) {
    const auto column = [&](auto encode) {
      return json::array(functions_, [&](FunctionId id) { return encode(profile_.functions[id]); });
    };
    // "JavaScript only" in the viewer then means Ruby only.
    const auto is_ruby = [&](const Function& function) { return profile_.mapping_of(function) == ruby_mapping; };
    out << fmt::format(R"(,"funcTable":{{"name":{0},"fileName":{1},"lineNumber":{2},"isJS":{3},"relevantForJS":{4},)"
                       R"("resource":{5},"columnNumber":{6},"length":{7}}})",
                       column([&](const Function& function) { return strings_.intern(function.name); }),
                       column([&](const Function& function) { return strings_.intern(function.file); }),
                       column([&](const Function& function) { return line_or_null(function.first_line); }),
                       column(is_ruby), all("false", functions_), all("-1", functions_), all("null", functions_),
                       functions_.size());
  }

  const Profile& profile_;
  const Origins& origins_;
  const Thread& thread_;
  Weights weights_;
  Table<uint32_t, StackId> stacks_;
  Table<uint32_t, FrameId> frames_;
  Table<uint32_t, FunctionId> functions_;
  Table<uint32_t, StringId> strings_;
};

}  // namespace

void write_firefox(const Profile& profile, std::ostream& out) {
  const std::string categories = json::array(origin_names, [index = size_t{0}](std::string_view name) mutable {
    return fmt::format(R"({{"name":"{}","color":"{}","subcategories":["Other"]}})", name, colours[index++]);
  });
  out << fmt::format(R"({{"meta":{{"version":28,"preprocessedProfileVersion":48,"product":"rbpf","interval":{},)"
                     R"("startTime":{},"processType":0,"stackwalk":1,"symbolicated":true,"categories":{},)"
                     R"("sampleUnits":{{"time":"ms","eventDelay":"ms","threadCPUDelta":"ns"}},)"
                     R"("markerSchema":[],"usesOnlyOneStackType":true,"sourceCodeIsNotOnSearchfox":true}},)"
                     R"("libs":[],"threads":[)",
                     Weights(profile).interval_ms, milliseconds(profile.metadata.start_ns), categories);
  const Origins origins = find_origins(profile);
  for (const char* separator = ""; const Thread& thread : split_by_thread(profile)) {
    ThreadWriter(profile, origins, thread).write(out << std::exchange(separator, ","));
  }
  out << "]}\n";
}

}  // namespace rbpf::formats
