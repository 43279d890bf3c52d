#pragma once

#include <map>

#include "rbpf/modes/timer.h"
#include "reader.h"

namespace rbpf::snapshot {

/// Gets the stacks of running threads from the kernel, one process at a time.
class Sampler final : probe::Listener {
 public:
  /// Loads the BPF programs. Throws if this machine or user cannot.
  explicit Sampler(uint32_t max_depth);

  /// Samples this process from now on, in place of any other.
  void aim(pid_t pid, const ruby::Vm& vm);
  bool is_aimed_at(pid_t pid) const { return pid == pid_; }

  /// A Ruby thread's last sample, if it is from `since` or later. Waits for one for a few periods.
  std::optional<Walked> await(uint64_t thread, Clock::time_point since);

 private:
  void on_sample(const probe::RawSample& sample) override;
  void on_absence(const walk_absence& /*absence*/) override {}
  void on_process(const walk_process_event& event) override;
  void drain();

  probe::Probe probe_;
  modes::Timer timer_;
  pid_t pid_ = 0;
  std::optional<walk_process_event> process_;
  std::map<uint32_t, std::vector<walk_frame>> lanes_;
  std::map<uint64_t, Walked> latest_;  ///< by Ruby thread, since an M:N thread has no tid of its own
};

}  // namespace rbpf::snapshot
