#include "rbpf/agent/protocol.h"

#include <absl/strings/escaping.h>
#include <fmt/core.h>

#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <sstream>

#include "rbpf/formats/otlp.h"
#include "rbpf/formats/pprof.h"

namespace rbpf::agent {
namespace {

using namespace std::chrono_literals;
using profile::Profile;

// Pyroscope's defaults, which also hold when it receives OTLP. It refuses more than 16,000 samples, cuts the leaf
// off a stack past 1,000 frames, and answers 429 for ever to a profile above its burst of 2 MB.
constexpr size_t max_samples = 16'000;
constexpr size_t max_depth = 1000;
constexpr size_t max_unpacked_bytes = 1 << 20;

uint32_t unpacked_size(const std::string& gzipped) {
  uint32_t size = 0;
  std::memcpy(&size, &gzipped[gzipped.size() - sizeof size], sizeof size);
  return size;
}

std::string uuid_of(const std::string& seed) {
  const std::hash<std::string> hash;
  const std::string digits = fmt::format("{:016x}{:016x}", hash(seed), hash(seed + '+'));
  return fmt::format("{}4{}8{}", digits.substr(0, 12), digits.substr(13, 3), digits.substr(17));
}

std::string pyroscope_name(const std::string& mode) {
  return mode == "cpu" ? "process_cpu" : mode == "alloc" ? "memory" : mode;
}

/// A push.v1.PushRequest with one series and one profile.
std::string push_request(const std::string& pprof, Labels labels, const std::string& mode, const std::string& uuid) {
  // Without __delta__, allocation counts are taken for running totals.
  labels.insert({{"__name__", pyroscope_name(mode)}, {"__delta__", "false"}});
  std::string bytes;
  protozero::pbf_writer request(bytes);
  protozero::pbf_writer series(request, 1);
  for (const auto& [name, value] : labels) {
    protozero::pbf_writer pair(series, 1);
    pair.add_string(1, name);
    pair.add_string(2, value);
  }
  protozero::pbf_writer sample(series, 2);
  sample.add_bytes(1, pprof);
  sample.add_string(2, fmt::format("{}-{}-{}-{}-{}", uuid.substr(0, 8), uuid.substr(8, 4), uuid.substr(12, 4),
                                   uuid.substr(16, 4), uuid.substr(20)));
  sample.commit();
  series.commit();
  return bytes;
}

/// The same labels under the names of OpenTelemetry's semantic conventions.
Labels resource_of(const Labels& origin) {
  const Labels names = {{"service_name", "service.name"},
                        {"host", "host.name"},
                        {"ruby_version", "process.runtime.version"},
                        {"container_id", "container.id"},
                        {"container", origin.contains("pod") ? "k8s.container.name" : "container.name"},
                        {"pod", "k8s.pod.name"},
                        {"pod_uid", "k8s.pod.uid"},
                        {"namespace", "k8s.namespace.name"}};
  Labels resource = {{"process.runtime.name", "ruby"}};
  for (const auto& [key, value] : origin) resource[names.contains(key) ? names.at(key) : key] = value;
  return resource;
}

struct Encoder {
  Protocol protocol;
  const Aggregation& window;
  const std::string& seed;
  std::vector<std::string> bodies;

  bool add_if_small(const Labels& origin, std::span<const uint32_t> samples) {
    Profile part = window.extract(samples, origin, max_depth);
    if (part.samples.size() > max_samples) return false;
    const std::string uuid = uuid_of(fmt::format("{}/{}", seed, bodies.size()));
    std::ostringstream out;
    if (protocol == Protocol::otlp) {
      // Pyroscope names any profile but a CPU's after its period type. This gives it the name that a push has.
      if (const std::string mode = part.fact("mode"); mode != "cpu")
        part.metadata.period_type.name = pyroscope_name(mode);
      formats::write_otlp(part, resource_of(origin), absl::HexStringToBytes(uuid), out);
    } else {
      formats::write_pprof(part, out);
    }
    std::string gzipped = std::move(out).str();
    if (unpacked_size(gzipped) > max_unpacked_bytes && samples.size() > 1) return false;
    bodies.push_back(protocol == Protocol::otlp ? std::move(gzipped)
                                                : push_request(gzipped, origin, part.fact("mode"), uuid));
    return true;
  }

  void add(const Labels& origin, std::span<const uint32_t> samples) {
    if (add_if_small(origin, samples)) return;
    add(origin, samples.first(samples.size() / 2));
    add(origin, samples.subspan(samples.size() / 2));
  }
};

/// Both ExportProfilesPartialSuccess and google.rpc.Status are a number and a message.
std::pair<int64_t, std::string> number_and_message(protozero::pbf_reader message) {
  using protozero::pbf_wire_type;
  std::pair<int64_t, std::string> fields;
  while (message.next()) {
    if (message.tag() == 1 && message.has_wire_type(pbf_wire_type::varint)) {
      fields.first = message.get_int64();
    } else if (message.tag() == 2 && message.has_wire_type(pbf_wire_type::length_delimited)) {
      fields.second = message.get_string();
    } else {
      message.skip();
    }
  }
  return fields;
}

Verdict judge_otlp(const Response& response) {
  const long status = response.status;
  // OTLP forbids a retry after any other status, 500 included.
  const bool may_retry = status == 429 || (status >= 502 && status <= 504);
  Verdict verdict{status / 100 == 2 ? Verdict::accepted : may_retry ? Verdict::retry : Verdict::refused, response.body};
  try {
    protozero::pbf_reader body(response.body);
    if (verdict.kind != Verdict::accepted) {
      if (std::string message = number_and_message(body).second; !message.empty()) verdict.reason = std::move(message);
    } else if (body.next(1, protozero::pbf_wire_type::length_delimited)) {
      const auto [rejected, message] = number_and_message(body.get_message());
      if (rejected > 0) verdict = {Verdict::refused, message};
    }
  } catch (const protozero::exception&) {
    // A proxy answers in plain text.
  }
  return verdict;
}

}  // namespace

std::vector<std::string> encode_requests(Protocol protocol, const Aggregation& window, const std::string& seed) {
  Encoder encoder{protocol, window, seed};
  for (const auto& [origin, samples] : window.by_origin()) encoder.add(origin, samples);
  return std::move(encoder.bodies);
}

std::string push_url(const Destination& destination) {
  const char* path = destination.protocol == Protocol::otlp ? "/v1development/profiles" : "/push.v1.PusherService/Push";
  const std::string base = destination.url.substr(0, destination.url.find_last_not_of('/') + 1);
  return base.ends_with(path) ? base : base + path;
}

std::vector<std::string> push_headers(Protocol protocol) {
  if (protocol == Protocol::otlp) return {"Content-Type: application/x-protobuf", "Content-Encoding: gzip"};
  return {"Content-Type: application/proto", "Connect-Protocol-Version: 1"};
}

Verdict judge(Protocol protocol, const Response& response) {
  const long status = response.status;
  if (status == 0) return {Verdict::retry, response.body};
  if (protocol == Protocol::otlp) return judge_otlp(response);
  const bool may_retry = status == 408 || status == 429 || status >= 500;
  return {status / 100 == 2 ? Verdict::accepted : may_retry ? Verdict::retry : Verdict::refused, response.body};
}

Duration backoff(unsigned failures, Duration retry_after, double chance) {
  // From half a second to a minute. A fleet that failed together must not return together, so Retry-After too is
  // spread.
  const Duration ceiling = std::min<Duration>(500ms * (1 << std::clamp(failures, 1U, 8U)), 1min);
  return std::max<Duration>(std::min<Duration>(retry_after, 1h), ceiling / 2) +
         std::chrono::duration_cast<Duration>(ceiling / 2 * chance);
}

}  // namespace rbpf::agent
