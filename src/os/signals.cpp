#include "rbpf/os/signals.h"

#include <sys/signalfd.h>

#include <csignal>

#include "rbpf/base/error.h"

namespace rbpf::os {

StopSignals::StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Under nohup, a hang-up is no request to stop.
  struct sigaction hang_up {};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  file_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!file_) throw os_error("cannot watch for signals", errno, "raise the limit on open files");
  sigaddset(&signals, SIGPIPE);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
}

std::optional<StopSignals::Received> StopSignals::take() const {
  signalfd_siginfo signal{};
  if (read(fd(), &signal, sizeof signal) != sizeof signal) return std::nullopt;
  return Received{static_cast<int>(signal.ssi_signo), signal.ssi_signo == SIGINT && signal.ssi_code == SI_KERNEL};
}

}  // namespace rbpf::os
