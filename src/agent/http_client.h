#pragma once

#include <functional>
#include <memory>

#include "rbpf/agent/protocol.h"

namespace rbpf::agent {

/// Posts to one destination, over a connection that it keeps. For one thread at a time.
class HttpClient {
 public:
  /// `is_cancelled` is asked about once a second during a request. Throws if the destination's files are unusable.
  HttpClient(Destination destination, std::function<bool()> is_cancelled);

  /// Reads the credentials again. Throws if they are unusable.
  void refresh_credentials();
  Response post(const std::string& body);
  /// `text` without the credentials, which a server may echo.
  std::string redact(std::string text) const;

 private:
  const Destination destination_;
  std::function<bool()> is_cancelled_;
  std::shared_ptr<void> handle_;
  std::shared_ptr<void> headers_;
  std::vector<std::string> secrets_;
};

}  // namespace rbpf::agent
