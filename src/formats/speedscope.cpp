#include "rbpf/formats/json.h"
#include "rbpf/formats/viewers.h"
#include "timeline.h"

namespace rbpf::formats {
namespace {

using namespace profile;

void write_thread(const Profile& profile, const Thread& thread, std::ostream& out) {
  const std::string& unit = profile.metadata.sample_types.back().unit;
  int64_t total = 0;
  for (const uint32_t index : thread.samples) total += profile.amount(index);
  out << fmt::format(
      R"({{"type":"sampled","name":{},"unit":"{}","startValue":0,"endValue":{},"weights":{},"samples":[)",
      json::quoted(thread.title()), unit == "nanoseconds" || unit == "bytes" ? unit : "none", total,
      json::array(thread.samples, [&](uint32_t index) { return profile.amount(index); }));
  std::vector<size_t> functions;
  for (const char* separator = ""; const uint32_t index : thread.samples) {
    functions.clear();
    for (const FrameId frame : profile.frames_of(profile.samples[index].stack)) {
      functions.push_back(index_of(profile.frames[frame].function));
    }
    out << fmt::format("{}[{}]", std::exchange(separator, ","), fmt::join(functions, ","));
  }
  out << "]}";
}

}  // namespace

void write_speedscope(const Profile& profile, std::ostream& out) {
  const std::string frames = json::array(profile.functions, [&](const Function& function) {
    return fmt::format(R"({{"name":{},"file":{},"line":{}}})", json::quoted(profile.text(function.name)),
                       json::quoted(profile.text(function.file)), function.first_line);
  });
  out << R"({"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"rbpf","name":"rbpf","activeProfileIndex":0,)"
      << R"("shared":{"frames":)" << frames << R"(},"profiles":[)";
  for (const char* separator = ""; const Thread& thread : split_by_thread(profile)) {
    write_thread(profile, thread, out << std::exchange(separator, ","));
  }
  out << "]}\n";
}

}  // namespace rbpf::formats
