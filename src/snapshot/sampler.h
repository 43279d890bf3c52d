#pragma once

#include "rbpf/base/error.h"
#include "rbpf/probe/copier.h"
#include "reader.h"

namespace rbpf::snapshot {

/// Gets the exact stack of a running thread: the kernel copies it in an interrupt, and the copy is walked here.
class Sampler {
 public:
  struct Sample {
    ruby::Thread thread;
    Walked walked;
  };

  /// `tid` is in rbpf's PID namespace. Empty if this try failed. BPF is loaded at the first.
  std::optional<Sample> take(Reader& reader, const ruby::Thread& thread, pid_t tid);

  /// Set once it is known that no try can succeed.
  const std::optional<Error>& refusal() const { return refusal_; }

 private:
  std::optional<probe::Copier> copier_;
  std::optional<Error> refusal_;
};

}  // namespace rbpf::snapshot
