// What every mode does with a sample: give it a stack and labels, and book it in the open profile.
#pragma once

#include "rbpf/resolve/resolver.h"

namespace rbpf::modes {

/// What went into one profile.
struct Tally {
  uint64_t samples = 0;
  uint64_t lost_samples = 0;
  uint64_t unwalked_events = 0;  ///< that another event's stack stands for
  uint64_t frames = 0;
  uint64_t unresolved_frames = 0;
  uint64_t truncated_stacks = 0;
};

/// A sample of the open profile, less its values.
struct Entry {
  resolve::Stack stack;
  profile::LabelSetId labels{};
  bool lacks_context = false;  ///< it was taken before the walk knew where to look
};

class Ledger {
 public:
  Ledger(targets::Registry& registry, resolve::Resolver& resolver, std::span<const ruby::Tag> tags, bool timeline)
      : registry_(registry), resolver_(resolver), tags_(tags), timeline_(timeline) {}

  /// Samples go to this profile, and are counted anew, from now on.
  void open(profile::Profile& profile);

  /// For the sample that the resolver was last given.
  Entry entry_of(const probe::RawSample& sample, targets::Target& target);
  /// For a process as a whole, with no frames.
  Entry entry_of(const targets::Target& target);
  /// Those that say whose thread it is.
  profile::LabelSetId labels_of(const walk_sample& sample, const targets::Target& target);
  /// On top of it, a frame that is no method.
  Entry with_frame(Entry entry, std::string_view name);
  Entry with_label(Entry entry, std::string_view key, std::string_view value);

  /// `time_ns` is monotonic. A profile with one sample type takes only the count.
  void add(const Entry& entry, uint64_t time_ns, int64_t count, int64_t weight);
  void add_lost(uint64_t count, uint64_t weight);
  void note_unwalked(uint64_t count) { tally_.unwalked_events += count; }

  const Tally& tally() const { return tally_; }

 private:
  struct ThreadLabels {
    uint64_t process = 0;
    uint32_t tid = 0;
    std::string thread;
    profile::LabelSetId id{};
  };

  Entry with_context(Entry entry, const probe::RawSample& sample, targets::Target& target);
  void book(const Entry& entry, Duration time, int64_t count, int64_t weight);

  targets::Registry& registry_;
  resolve::Resolver& resolver_;
  std::span<const ruby::Tag> tags_;
  bool timeline_;
  Duration monotonic_to_unix_{};
  profile::Profile* profile_ = nullptr;
  Tally tally_;
  std::vector<ThreadLabels> last_labels_;  ///< by lane
};

}  // namespace rbpf::modes
