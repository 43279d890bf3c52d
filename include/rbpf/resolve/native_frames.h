// Turns the kernel's machine stacks into frames of a profile, and says where they go among the Ruby frames.
#pragma once

#include <set>

#include "rbpf/resolve/address_spaces.h"
#include "rbpf/resolve/resolver.h"

namespace rbpf::resolve {

class NativeFrames {
 public:
  NativeFrames(targets::Registry& registry, const std::shared_ptr<probe::UnwindTables>& tables);

  AddressSpaces& spaces() { return spaces_; }
  /// Waits a while for what it takes to unwind the first samples of the Rubies that are known.
  void prepare(const targets::Registry& registry);
  /// Forgets the processes and the kernel modules that have gone.
  void sweep();
  /// Frames go to this profile from now on.
  void open(profile::Profile& profile);
  /// Keeps a record for the sample that follows it.
  void update(const probe::RawNativeStack& stack);

  /// Places the sample's native frames among these Ruby frames. Returns how many of the Ruby frames have the same
  /// native frames before them as in the lane's last sample.
  size_t weave(const walk_sample& sample, const targets::Target& target, std::span<const native::RubyFrame> ruby,
               bool is_whole);
  /// Adds the frames that come after so many Ruby frames.
  Stack push_after(size_t ruby_depth, Stack stack, uint32_t lane_index);

  /// Of the open profile.
  std::map<std::string, int64_t> stats() const;
  size_t table_bytes() const { return tables_->bytes(); }

 private:
  struct Place {
    native::MachineFrame frame;
    std::optional<profile::FrameId> id;  ///< if it is to be shown
  };

  struct Insertion {
    size_t ruby_depth;
    profile::FrameId id;
    bool operator==(const Insertion&) const = default;
  };

  struct Lane {
    native_sample header{};
    std::vector<uint64_t> received;
    // Of the last sample, root first. The next mostly begins the same.
    uint64_t space = 0;
    std::vector<uint64_t> addresses;
    std::vector<native::MachineFrame> machine;
    std::vector<std::optional<profile::FrameId>> ids;
    std::vector<Insertion> insertions;
  };

  Lane& lane_at(size_t index);
  void identify(Lane& lane, const targets::Target& target);
  void add_user_frames(Lane& lane, std::span<const native::RubyFrame> ruby, bool is_whole);
  void add_kernel_frames(const Lane& lane, size_t ruby_depth);
  Place place_of(const AddressSpace& space, uint64_t address);
  profile::FrameId intern(const native::Library& library, std::string_view name, uint64_t address);
  profile::FrameId kernel_frame(uint64_t address);

  std::shared_ptr<probe::UnwindTables> tables_;
  AddressSpaces spaces_;
  std::set<std::string> modules_;  ///< those whose symbols are known, with their addresses
  native::KernelSymbols kernel_symbols_;
  profile::Profile* profile_ = nullptr;
  std::vector<Lane> lanes_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, Place> places_;  ///< by space and address
  absl::flat_hash_map<uint64_t, profile::FrameId> kernel_frames_;
  std::vector<native::Placement> placements_;
  std::vector<Insertion> insertions_;
  size_t name_bytes_ = 0;  ///< in the open profile
  int64_t unwinds_ = 0, partial_unwinds_ = 0, failed_unwinds_ = 0;
};

}  // namespace rbpf::resolve
