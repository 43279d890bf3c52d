// Syscalls mode: a sample stands for one or more calls, and for the time from their start to their return.
#include "event_source.h"

namespace rbpf::modes {
namespace {

class SyscallSource final : public EventSource {
 public:
  explicit SyscallSource(const Context& context) : EventSource(context) {
    if (!context.options.syscalls.empty()) events_.count_only(context.options.syscalls);
  }

  profile::Metadata describe() const override {
    const profile::ValueType calls{"syscalls", "count"};
    return {.sample_types = {calls, {"syscall_time", "nanoseconds"}}, .period_type = calls, .period = 1};
  }

 private:
  void on_event(const probe::RawSample& sample, targets::Target& target) override {
    book(sample, target, "syscall", probe::syscall_name(sample.header.detail));
  }
};

}  // namespace

std::unique_ptr<Source> make_syscall_source(const Context& context) { return std::make_unique<SyscallSource>(context); }

}  // namespace rbpf::modes
