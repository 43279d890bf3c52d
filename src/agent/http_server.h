#pragma once

#include <functional>
#include <memory>

#include "rbpf/agent/settings.h"

namespace rbpf::agent {

/// Answers GET requests, each connection on a thread of its own, so a handler may wait.
class HttpServer {
 public:
  struct Request {
    std::string path;
    std::map<std::string, std::string> query;
  };
  struct Reply {
    unsigned status = 200;
    std::string body;
    std::string type = "text/plain; charset=utf-8";
  };
  using Handler = std::function<Reply(const Request&)>;

  /// Throws if it cannot listen.
  HttpServer(const ListenAddress& address, Handler handler);

  /// "127.0.0.1:9464", with the port that the kernel chose for 0.
  const std::string& address() const { return address_; }

 private:
  Handler handler_;
  std::string address_;
  std::shared_ptr<void> daemon_;  ///< waits for the handlers when it goes
};

}  // namespace rbpf::agent
