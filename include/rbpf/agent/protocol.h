// What each kind of server is sent, and what its answers mean.
#pragma once

#include "rbpf/agent/aggregation.h"

namespace rbpf::agent {

/// One body for each origin, or several if it is large. `seed` makes the profiles' ids, so a retry has the same ones.
std::vector<std::string> encode_requests(Protocol protocol, const Aggregation& window, const std::string& seed);

std::string push_url(const Destination& destination);
std::vector<std::string> push_headers(Protocol protocol);

struct Response {
  long status = 0;  ///< 0 if there was no answer, and then `body` says why
  std::string body;
  Duration retry_after{};
};

struct Verdict {
  enum Kind { accepted, retry, refused };
  Kind kind;
  std::string reason;  ///< the server's own words, where it gave any
};

Verdict judge(Protocol protocol, const Response& response);

/// How long to wait after this many failures in a row. `chance` is from 0 to 1.
Duration backoff(unsigned failures, Duration retry_after, double chance);

}  // namespace rbpf::agent
