#include "rbpf/agent/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "rbpf/base/error.h"
#include "rbpf/os/process.h"

namespace rbpf::agent {

bool Destination::is_loopback() const {
  return RE2::FullMatch(url, R"((?i)https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/.*)?)");
}

ListenAddress ListenAddress::parse(const std::string& text) {
  std::string bracketed, plain;
  uint32_t port = 0;
  if (!RE2::FullMatch(text, R"((?:(?:\[([^\]]+)\]|([\w.-]+)):)?(\d{1,5}))", &bracketed, &plain, &port) ||
      port > 65535) {
    throw UsageError(fmt::format("'{}' is not [HOST:]PORT", text),
                     "give 9464 for loopback alone, or 0.0.0.0:9464 for every interface");
  }
  const std::string host = bracketed + plain;
  return {host.empty() ? "127.0.0.1" : host, static_cast<uint16_t>(port)};
}

uint64_t parse_size(const std::string& text) {
  double number = 0;
  std::string prefix, binary;
  if (RE2::FullMatch(text, R"((?i)(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?)", &number, &prefix, &binary)) {
    const size_t power = prefix.empty() ? 0 : std::string_view("kmgt").find(absl::ascii_tolower(prefix[0])) + 1;
    number *= std::pow(binary.empty() ? 1000 : 1024, power);
  }
  if (number < 4096 || number > 1e18) {
    throw UsageError(fmt::format("'{}' is not a usable size", text), "give 4KiB or more, such as 500MB or 1GiB");
  }
  return static_cast<uint64_t>(number);
}

std::string read_secret(const std::string& path) {
  constexpr size_t max_size = 1 << 14;
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) throw os_error(fmt::format("cannot read '{}'", path), errno, "check its path and its permissions");
  const std::string text = os::read_text(file, max_size + 1);
  const absl::string_view secret = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  const auto refuse = [&](std::string_view fault) {
    return Error(fmt::format("'{}' {}", path, fault), "save the secret alone in it, on one line, as UTF-8");
  };
  if (secret.empty()) throw refuse("is empty");
  if (text.size() > max_size) throw refuse("is larger than 16 KiB");
  if (secret.find('\0') != absl::string_view::npos) throw refuse("is UTF-16, or no text");
  if (std::ranges::any_of(secret, absl::ascii_iscntrl)) throw refuse("has several lines, or a control character");
  return std::string(secret);
}

}  // namespace rbpf::agent
