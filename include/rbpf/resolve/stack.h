// How frames become a profile's stack, whoever walked them and read their methods.
#pragma once

#include <optional>

#include "rbpf/profile/profile.h"
#include "rbpf/ruby/context.h"
#include "rbpf/ruby/method.h"

namespace rbpf::resolve {

/// A stack of the open profile, with what the counters need to know of it.
struct Stack {
  profile::StackId id = profile::StackId::empty;
  uint16_t depth = 0;
  uint16_t unresolved = 0;
  bool is_truncated = false;
  /// For each landmark, how many of the walk's frames there are up to its innermost one; 0 if it is absent.
  std::array<uint16_t, ruby::landmarks.size()> landmark_depths{};
};

struct KnownFrame {
  profile::FrameId id;
  bool continues_caller;
  std::optional<uint8_t> landmark;
  uint64_t c_function;
};

KnownFrame intern_frame(profile::Profile& profile, const ruby::Method& method, uint64_t pc);

/// Without `known`, the frame is a gap or unresolved, as its witness says.
Stack push_frame(profile::Profile& profile, Stack caller, uint64_t witness, std::optional<KnownFrame> known);
/// A frame that is no method.
Stack push_synthetic(profile::Profile& profile, Stack caller, std::string_view name);
/// What the collector was doing for the sample's thread, if anything.
Stack push_collection(profile::Profile& profile, Stack caller, const walk_sample& sample);

}  // namespace rbpf::resolve
