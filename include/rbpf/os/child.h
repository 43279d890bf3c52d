#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"
#include "rbpf/os/signals.h"

namespace rbpf::os {

/// A command cannot be run. `status` is what a shell would exit with.
class StartError : public Error {
 public:
  StartError(const std::string& program, int code);
  int status;
};

/// A command that is forked at once and runs only when released, so that it can be profiled from its start.
/// Under sudo it runs as the invoking user, with their environment. Make it before any thread.
class Child {
 public:
  explicit Child(const std::vector<std::string>& command);
  Child(const Child&) = delete;
  /// A command that was never released does not run. One that was is left running.
  ~Child();

  pid_t pid() const { return pid_; }

  /// Throws StartError.
  void release();

  /// Passes on the next signal that was meant for the command too, if there is one.
  void forward(const StopSignals& signals) const;

  /// Its exit status, or 128 plus its signal.
  int wait(const StopSignals& signals) const;

 private:
  std::string program_;
  pid_t pid_ = 0;
  Fd channel_;
};

}  // namespace rbpf::os
