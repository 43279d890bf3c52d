#include "rbpf/os/child.h"

#include <fmt/core.h>
#include <grp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "invoker.h"

namespace rbpf::os {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

bool become(const Invoker& invoker) {
  return setgroups(invoker.groups.size(), invoker.groups.data()) == 0 && setgid(invoker.owner.gid) == 0 &&
         setuid(invoker.owner.uid) == 0;
}

[[noreturn]] void run_when_released(int channel, const std::vector<std::string>& command,
                                    const std::optional<Invoker>& invoker) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  char go = 0;
  if (read(channel, &go, 1) != 1) _exit(1);
  std::vector<char*> environment;
  if (invoker) {
    environment = pointers_to(invoker->environment);
    environ = environment.data();
  }
  if (!invoker || become(*invoker)) execvp(command[0].c_str(), pointers_to(command).data());
  const int code = errno;
  std::ignore = write(channel, &code, sizeof code);
  _exit(1);
}

}  // namespace

StartError::StartError(const std::string& program, int code)
    : Error(os_error(fmt::format("cannot run '{}'", program), code,
                     code == ENOENT ? "check the name, or give its full path" : "check that it is executable")),
      status(code == ENOENT ? 127 : 126) {}

Child::Child(const std::vector<std::string>& command) : program_(command.at(0)) {
  const std::optional<Invoker> invoker = find_invoker();
  // An inherited SIG_IGN would discard the status.
  std::signal(SIGCHLD, SIG_DFL);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0 || (pid_ = fork()) < 0) {
    throw os_error("cannot start a process", errno, "check the limits on processes and open files");
  }
  close(ends[pid_ == 0 ? 0 : 1]);
  if (pid_ == 0) run_when_released(ends[1], command, invoker);
  channel_ = Fd(ends[0]);
}

Child::~Child() {
  if (!channel_) return;
  channel_ = {};
  waitpid(pid_, nullptr, 0);
}

void Child::release() {
  int code = 0;
  if (send(channel_.get(), "!", 1, MSG_NOSIGNAL) == 1 && read(channel_.get(), &code, sizeof code) == sizeof code) {
    throw StartError(program_, code);
  }
  channel_ = {};
}

void Child::forward(const StopSignals& signals) const {
  const auto signal = signals.take();
  if (signal && !signal->reached_group) kill(pid_, signal->number);
}

int Child::wait(const StopSignals& signals) const {
  const Fd process(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
  std::array<pollfd, 2> events{{{process.get(), POLLIN, 0}, {signals.fd(), POLLIN, 0}}};
  while (process && poll(events.data(), events.size(), -1) >= 0 && !events[0].revents) forward(signals);
  int status = 0;
  waitpid(pid_, &status, 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace rbpf::os
