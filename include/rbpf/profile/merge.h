#pragma once

#include <optional>

#include "rbpf/profile/profile.h"

namespace rbpf::profile {

/// Copies rows from one profile to another on demand, so that what is not asked for is left behind.
class Importer {
 public:
  Importer(const Profile& from, Profile& into);

  FrameId frame(FrameId id);
  StackId stack(StackId id);
  LabelSetId labels(LabelSetId id);
  Sample sample(const Sample& row) { return {stack(row.stack), labels(row.labels), row.timestamp_ns}; }

 private:
  const Profile& from_;
  Profile& into_;
  Column<FrameId, std::optional<FrameId>> frames_;
  Column<StackId, StackId> stacks_;  ///< `empty` until copied
  Column<LabelSetId, std::optional<LabelSetId>> label_sets_;
  std::vector<StackId> missing_;
};

/// Adds up durations and counters, and joins lists. The period becomes 0 if the two differ.
void merge(Metadata& into, const Metadata& from);

/// Adds all of `from`, which must have the same sample types.
void merge(Profile& into, const Profile& from);

}  // namespace rbpf::profile
