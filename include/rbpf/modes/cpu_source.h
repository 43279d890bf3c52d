#pragma once

#include "rbpf/resolve/resolver.h"

namespace rbpf::modes {

/// What went into one profile.
struct Tally {
  uint64_t samples = 0;
  uint64_t lost_samples = 0;
  uint64_t frames = 0;
  uint64_t unresolved_frames = 0;
  uint64_t truncated_stacks = 0;
};

/// CPU mode: a timer on every CPU, each of whose samples stands for the period.
class CpuSource {
 public:
  CpuSource(probe::Probe& probe, targets::Registry& registry, resolve::Resolver& resolver, double rate, bool timeline);

  /// The rate at which rbpf will sample when asked for this one.
  static double affordable_rate(double rate);

  void start();
  void stop();

  profile::Metadata describe() const;
  /// Samples go to this profile, and are counted anew, from now on.
  void open(profile::Profile& profile);

  void on_sample(const probe::RawSample& sample);
  /// Books the kernel's losses, and lowers a rate that costs the target too much.
  void on_counters(const walk_counters& counters);

  const Tally& tally() const { return tally_; }
  double rate() const { return rate_; }

 private:
  struct Labels {
    uint64_t process = 0;
    uint32_t tid = 0;
    std::string thread;
    profile::LabelSetId id{};
  };

  Duration period() const;
  profile::LabelSetId labels_of(const walk_sample& sample, const targets::Target& target);
  resolve::Stack push(resolve::Stack stack, std::string_view synthetic_name);
  void add(const resolve::Stack& stack, const walk_sample& sample, const targets::Target& target, int64_t count,
           int64_t weight);
  void add_lost(uint64_t count, uint64_t weight);

  probe::Probe& probe_;
  targets::Registry& registry_;
  resolve::Resolver& resolver_;
  double rate_;
  bool timeline_;
  bool is_running_ = false;
  Duration monotonic_to_unix_{};
  profile::Profile* profile_ = nullptr;
  Tally tally_;
  walk_counters booked_{};
  std::vector<Labels> last_labels_;  ///< by lane
};

}  // namespace rbpf::modes
