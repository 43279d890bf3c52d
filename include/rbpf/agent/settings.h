#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rbpf/base/duration.h"

namespace rbpf::agent {

using Labels = std::map<std::string, std::string>;

struct Retention {
  Duration max_age = std::chrono::hours(24);
  uint64_t max_bytes = uint64_t{1} << 30;
};

enum class Protocol { pyroscope, otlp };

/// A server to push to. Its files are read anew for each window, so that they can be rotated.
struct Destination {
  std::string name() const { return protocol == Protocol::pyroscope ? "pyroscope" : "otlp"; }
  bool is_loopback() const;

  Protocol protocol;
  std::string url;
  std::optional<std::string> token_file;
  std::optional<std::string> basic_auth_file;
  std::optional<std::string> tenant;
  std::optional<std::string> ca_file;
  std::optional<std::string> proxy;
  Duration max_age = Duration::max();  ///< of a window that it still accepts
  Duration timeout = std::chrono::seconds(30);
};

struct ListenAddress {
  /// Reads "PORT", which means loopback, "HOST:PORT" or "[HOST]:PORT". Throws UsageError.
  static ListenAddress parse(const std::string& text);

  std::string host;
  uint16_t port = 0;
};

struct Settings {
  Duration window = std::chrono::seconds(10);
  std::string directory = "/var/lib/rbpf";
  Retention retention;
  std::vector<Destination> destinations;
  std::optional<ListenAddress> listen;
  Labels labels;  ///< of the whole host
  size_t max_label_values = 200;
};

/// Reads "1GiB", "500MB" or a number of bytes. Throws UsageError.
uint64_t parse_size(const std::string& text);

/// The one line of a token or password file. Its errors never show the contents.
std::string read_secret(const std::string& path);

}  // namespace rbpf::agent
