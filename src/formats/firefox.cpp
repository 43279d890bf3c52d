// Version 48 of the processed format, which the viewer upgrades as it loads. Each thread has tables of its own.
#include "rbpf/analysis/origin.h"
#include "rbpf/formats/json.h"
#include "rbpf/formats/viewers.h"
#include "timeline.h"

namespace rbpf::formats {
namespace {

using namespace analysis;
using namespace profile;

/// By Origin. The viewer takes the grey one as its default.
constexpr std::array<std::string_view, origin_names.size()> colours = {"green", "blue",  "purple", "yellow",
                                                                       "red",   "brown", "orange", "grey"};

/// A waiting thread's leaf frame has its state as its category. These follow the origins.
struct State {
  std::string_view label;
  std::string_view name;
  std::string_view colour;
};
constexpr std::array<State, 3> states = {{{"blocked", "blocked", "transparent"},
                                          {"gvl", "waiting for the GVL", "magenta"},
                                          {"runnable", "waiting for a CPU", "lightblue"}}};

/// A long stretch is drawn as this many samples at most, so that a range of time gets its part.
constexpr int64_t finest_division = 1000;

using Category = uint32_t;
constexpr Category of_its_frame = UINT32_MAX;

std::string_view name_of(Category category) {
  return category < origin_names.size() ? origin_names[category] : states[category - origin_names.size()].name;
}

/// What all threads look up.
struct Kinds {
  explicit Kinds(const Profile& profile)
      : origins(find_origins(profile)), of_labels(profile.label_sets, of_its_frame), collects(profile.stacks) {
    for_each_row(profile.label_sets, [&](LabelSetId id, const LabelSet&) {
      const auto* state = std::ranges::find(states, profile.label(id, "state"), &State::label);
      if (state != states.end()) of_labels[id] = origin_names.size() + (state - states.begin());
    });
    profile.for_each_stack([&](StackId id, const Stack& stack) {
      collects[id] = collects[stack.caller] || origins[profile.frames[stack.leaf].function].origin == Origin::gc;
    });
  }

  Origins origins;
  Column<LabelSetId, Category> of_labels;
  Column<StackId, bool> collects;
};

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
  double of(int64_t value) const { return unit == "nanoseconds" ? milliseconds(value) : static_cast<double>(value); }

  size_t column;
  std::string unit;
  double interval_ms;
};

class ThreadWriter {
 public:
  ThreadWriter(const Profile& profile, const Kinds& kinds, const Thread& thread)
      : profile_(profile),
        kinds_(kinds),
        thread_(thread),
        weights_(profile),
        stretch_column_(stretch_column(profile.metadata)) {}

  void write(std::ostream& out) {
    // Each table adds to the one after it.
    out << fmt::format(
        R"({{"name":{},"processName":"ruby","pid":{},"tid":{},"isMainThread":{},"processType":"default",)",
        json::quoted(thread_.name), json::quoted(thread_.pid),
        json::quoted(thread_.tid.empty() ? thread_.title() : thread_.tid), thread_.pid == thread_.tid);
    out << R"("processStartupTime":0,"processShutdownTime":null,"registerTime":0,"unregisterTime":null,)"
           R"("pausedRanges":[],)"
           R"("resourceTable":{"lib":[],"name":[],"host":[],"type":[],"length":0},)"
           R"("nativeSymbols":{"libIndex":[],"address":[],"name":[],"functionSize":[],"length":0})";
    write_markers(out);
    write_samples(out);
    write_stacks(out);
    write_frames(out);
    write_functions(out);
    out << R"(,"stringArray":)" << json::array(strings_, json::quoted) << '}';
  }

 private:
  using ShownStack = std::pair<StackId, Category>;
  using ShownFrame = std::pair<FrameId, Category>;

  struct Tick {
    ShownStack stack;
    double time;
    double weight;
  };

  struct Marker {
    Category category;
    int64_t start;
    int64_t end;
  };

  /// Callers must come before their callees.
  std::string stack_index(ShownStack shown) {
    if (shown.first == StackId::empty) return "null";
    std::vector<ShownStack> missing;
    for (ShownStack up = shown; up.first != StackId::empty && !stacks_.find(up); up = caller_of(up))
      missing.push_back(up);
    for (; !missing.empty(); missing.pop_back()) stacks_.intern(missing.back());
    return std::to_string(stacks_.intern(shown));
  }

  ShownStack caller_of(ShownStack shown) const { return {profile_.stacks[shown.first].caller, of_its_frame}; }

  ShownFrame leaf_of(ShownStack shown) const {
    const FrameId frame = profile_.stacks[shown.first].leaf;
    const Origin origin = kinds_.origins[profile_.frames[frame].function].origin;
    return {frame, shown.second == of_its_frame ? static_cast<Category>(origin) : shown.second};
  }

  double since_start(int64_t timestamp) const { return milliseconds(timestamp - profile_.metadata.start_ns); }

  /// Without these, the viewer's graph of a thread shows the gaps between samples as busy.
  std::string cpu_deltas() const {
    if (stretch_column_ || profile_.metadata.sample_types.back() != ValueType{"cpu", "nanoseconds"}) return "";
    return fmt::format(R"("threadCPUDelta":{},)",
                       json::array(thread_.samples, [&](uint32_t i) { return profile_.amount(i); }));
  }

  /// Runs of samples in one state of waiting, or in the collector.
  std::vector<Marker> find_markers() const {
    std::vector<Marker> markers;
    if (!stretch_column_ && profile_.metadata.sample_types.back().name != "cpu") return markers;
    for (const uint32_t index : thread_.samples) {
      const Sample& sample = profile_.samples[index];
      Category category = kinds_.of_labels[sample.labels];
      if (category == of_its_frame && kinds_.collects[sample.stack]) category = static_cast<Category>(Origin::gc);
      if (category == of_its_frame || sample.timestamp_ns <= 0) continue;
      const int64_t start = Stretch(sample.timestamp_ns, profile_.amount(index), 0).start();
      if (markers.empty() || markers.back().category != category ||
          start - markers.back().end > profile_.metadata.period / 2) {
        markers.push_back({category, start});
      }
      markers.back().end = sample.timestamp_ns;
    }
    return markers;
  }

  void write_markers(std::ostream& out) {
    const std::vector<Marker> markers = find_markers();
    const auto data = [](const Marker& marker) {
      return marker.category < origin_names.size() ? R"({"type":"GC"})" : R"({"type":"State"})";
    };
    out << fmt::format(
        R"(,"markers":{{"data":{},"name":{},"startTime":{},"endTime":{},"phase":{},"category":{},"length":{}}})",
        json::array(markers, data),
        json::array(markers, [&](const Marker& marker) { return strings_.intern(name_of(marker.category)); }),
        json::array(markers, [&](const Marker& marker) { return std::max(0.0, since_start(marker.start)); }),
        json::array(markers, [&](const Marker& marker) { return std::max(0.0, since_start(marker.end)); }),
        all("1", markers), json::array(markers, &Marker::category), markers.size());
  }

  /// The viewer gives a sample the time up to the next, so a stretch needs one at each end at least.
  void add_ticks(uint32_t index, ShownStack stack, std::vector<Tick>& ticks) const {
    const Metadata& metadata = profile_.metadata;
    const auto values = profile_.values(index);
    const Stretch stretch(profile_.samples[index].timestamp_ns, stretch_column_ ? values[*stretch_column_] : 0,
                          metadata.period);
    const int64_t in_recording = metadata.period > 0 ? metadata.duration.count() / metadata.period : 0;
    const int64_t step = 1 + std::max(stretch.ticks(), in_recording) / finest_division;
    for (int64_t from = 0, to = 0; from < stretch.ticks(); from = to) {
      to = from + std::clamp<int64_t>(stretch.ticks() - 1 - from, 1, step);
      ticks.push_back({stack, std::max(ticks.empty() ? 0 : ticks.back().time, since_start(stretch.time_of(from))),
                       weights_.of(stretch.share(values[weights_.column], from, to))});
    }
  }

  void write_samples(std::ostream& out) {
    std::vector<Tick> ticks;
    double laid = 0;
    for (const uint32_t index : thread_.samples) {
      const Sample& sample = profile_.samples[index];
      const ShownStack stack = {sample.stack, kinds_.of_labels[sample.labels]};
      if (sample.timestamp_ns > 0) {
        add_ticks(index, stack, ticks);
        continue;
      }
      const double weight = weights_.of(profile_.values(index)[weights_.column]);
      ticks.push_back({stack, laid, weight});
      // Samples with no time come first, and must not push the others along.
      if (profile_.samples[thread_.samples.back()].timestamp_ns <= 0) laid += weight * weights_.interval_ms;
    }
    out << fmt::format(R"(,"samples":{{"stack":{},"time":{},"weight":{},"weightType":"{}",{}"length":{}}})",
                       json::array(ticks, [&](const Tick& tick) { return stack_index(tick.stack); }),
                       json::array(ticks, &Tick::time), json::array(ticks, &Tick::weight), weights_.type(),
                       cpu_deltas(), ticks.size());
  }

  void write_stacks(std::ostream& out) {
    out << fmt::format(R"(,"stackTable":{{"prefix":{},"frame":{},"category":{},"subcategory":{},"length":{}}})",
                       json::array(stacks_, [&](ShownStack row) { return stack_index(caller_of(row)); }),
                       json::array(stacks_, [&](ShownStack row) { return frames_.intern(leaf_of(row)); }),
                       json::array(stacks_, [&](ShownStack row) { return leaf_of(row).second; }), all("0", stacks_),
                       stacks_.size());
  }

  static std::string line_or_null(int32_t line) { return line > 0 ? std::to_string(line) : "null"; }

  void write_frames(std::ostream& out) {
    out << fmt::format(
        R"(,"frameTable":{{"func":{0},"line":{1},"category":{2},"address":{3},"inlineDepth":{4},)"
        R"("subcategory":{4},"nativeSymbol":{5},"innerWindowID":{5},"implementation":{5},"column":{5},)"
        R"("length":{6}}})",
        json::array(frames_, [&](ShownFrame row) { return functions_.intern(profile_.frames[row.first].function); }),
        json::array(frames_, [&](ShownFrame row) { return line_or_null(profile_.frames[row.first].line); }),
        json::array(frames_, &ShownFrame::second), all("-1", frames_), all("0", frames_), all("null", frames_),
        frames_.size());
  }

  void write_functions(std::ostream& out) {
    const auto column = [&](auto encode) {
      return json::array(functions_, [&](FunctionId id) { return encode(profile_.functions[id]); });
    };
    // "JavaScript only" in the viewer then means Ruby only.
    const auto is_ruby = [&](const Function& function) { return profile_.mapping_of(function) == ruby_mapping; };
    out << fmt::format(R"(,"funcTable":{{"name":{0},"fileName":{1},"lineNumber":{2},"isJS":{3},"relevantForJS":{4},)"
                       R"("resource":{5},"columnNumber":{6},"length":{7}}})",
                       column([&](const Function& function) { return strings_.intern(profile_.text(function.name)); }),
                       column([&](const Function& function) { return strings_.intern(profile_.text(function.file)); }),
                       column([&](const Function& function) { return line_or_null(function.first_line); }),
                       column(is_ruby), all("false", functions_), all("-1", functions_), all("null", functions_),
                       functions_.size());
  }

  const Profile& profile_;
  const Kinds& kinds_;
  const Thread& thread_;
  Weights weights_;
  std::optional<size_t> stretch_column_;
  Table<uint32_t, ShownStack> stacks_;
  Table<uint32_t, ShownFrame> frames_;
  Table<uint32_t, FunctionId> functions_;
  Table<uint32_t, std::string_view> strings_;
};

}  // namespace

void write_firefox(const Profile& profile, std::ostream& out) {
  std::vector<std::string_view> palette(colours.begin(), colours.end());
  for (const State& state : states) palette.push_back(state.colour);
  const std::string categories = json::array(palette, [index = Category{0}](std::string_view colour) mutable {
    return fmt::format(R"({{"name":"{}","color":"{}","subcategories":["Other"]}})", name_of(index++), colour);
  });
  out << fmt::format(R"({{"meta":{{"version":28,"preprocessedProfileVersion":48,"product":"rbpf","interval":{},)"
                     R"("startTime":{},"processType":0,"stackwalk":1,"symbolicated":true,"categories":{},)"
                     R"("sampleUnits":{{"time":"ms","eventDelay":"ms","threadCPUDelta":"ns"}},)"
                     R"("markerSchema":[{{"name":"State","display":["marker-chart","marker-table"],"data":[]}},)"
                     R"({{"name":"GC","display":["marker-chart","marker-table","timeline-overview"],"data":[]}}],)"
                     R"("usesOnlyOneStackType":true,"sourceCodeIsNotOnSearchfox":true}},)"
                     R"("libs":[],"threads":[)",
                     Weights(profile).interval_ms, milliseconds(profile.metadata.start_ns), categories);
  const Kinds kinds(profile);
  for (const char* separator = ""; const Thread& thread : split_by_thread(profile)) {
    ThreadWriter(profile, kinds, thread).write(out << std::exchange(separator, ","));
  }
  out << "]}\n";
}

}  // namespace rbpf::formats
