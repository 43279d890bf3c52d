#pragma once

#include <vector>

#include "rbpf/native/weave.h"
#include "rbpf/profile/profile.h"
#include "rbpf/resolve/method_cache.h"
#include "rbpf/resolve/stack.h"
#include "rbpf/targets/registry.h"

namespace rbpf::resolve {

class NativeFrames;

/// Turns the kernel's frames into a profile's stacks.
class Resolver {
 public:
  Resolver(targets::Registry& registry, ruby::NameStyle style) : registry_(registry), style_(style) {}

  /// From now on, stacks have native frames too.
  void weave_in(NativeFrames& native) { native_ = &native; }

  /// Stacks go to this profile from now on.
  void open(profile::Profile& profile);

  /// Applies a record to its lane. Every record must come here, in order.
  void update(const probe::RawSample& sample);
  /// The stack of the sample that was last applied.
  Stack stack_of(const walk_sample& sample, targets::Target& target);
  /// Adds the native and kernel frames that lie above its last Ruby frame.
  Stack with_native_leaf(Stack stack, const walk_sample& sample);

  /// Has the kernel note what the frames of a landmark hold, one of which is in the stack that was last given.
  void mark(size_t landmark, const Stack& stack, const walk_sample& sample, targets::Target& target);

  /// Empty if it cannot be proved right. Lasts until the next call.
  std::string_view name_of(walk_class seen, targets::Target& target);

  uint64_t methods_read() const { return methods_read_; }

 private:
  /// The kernel's last stack on a lane, and the profile's stack for each prefix of it that is worked out.
  struct Lane {
    std::vector<walk_frame> frames;
    std::vector<Stack> prefixes;
    std::vector<native::RubyFrame> outline;  ///< likewise of a prefix, and only for native frames
  };

  void weave(Lane& lane, const walk_sample& sample, targets::Target& target);
  std::optional<KnownFrame> frame_of(const walk_frame& frame, const walk_sample& sample, targets::Target& target);
  uint64_t shared_witness(uint64_t witness, const targets::Target& target);
  void bequeath(walk_frame frame, const ruby::Method& method, const targets::Target& target);

  targets::Registry& registry_;
  ruby::NameStyle style_;
  profile::Profile* profile_ = nullptr;
  NativeFrames* native_ = nullptr;
  std::vector<Lane> lanes_;
  MethodCache methods_;
  absl::flat_hash_map<uint64_t, KnownFrame> frames_;  ///< by a hash of witness and pc
  uint64_t methods_read_ = 0;
  size_t name_bytes_ = 0;  ///< in the open profile
};

}  // namespace rbpf::resolve
