#pragma once

#include <optional>

#include "rbpf/base/fd.h"

namespace rbpf::os {

/// Turns SIGINT, SIGTERM and SIGHUP into a readable descriptor, and SIGPIPE into an error, for good.
/// Make it before any thread.
class StopSignals {
 public:
  struct Received {
    int number;
    bool reached_group;  ///< the terminal sent it, so a child has it too
  };

  StopSignals();

  int fd() const { return file_.get(); }
  std::optional<Received> take() const;

 private:
  Fd file_;
};

}  // namespace rbpf::os
