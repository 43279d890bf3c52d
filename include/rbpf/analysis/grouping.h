// Sums samples by method, line, gem, label and so on. The summary, the graphs and `top` all count through this.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/analysis/origin.h"

namespace rbpf::analysis {

enum class By : uint8_t {
  method,
  line,         ///< C methods count for the line that called them
  source_line,  ///< likewise, and a line is one with the blocks on it
  file,         ///< likewise
  gem,          ///< C methods and the standard library count for their caller
  category,
  application_line,    ///< all other code counts for the nearest application frame above it
  application_method,  ///< likewise
};

enum class GroupId : uint32_t { none };  ///< `none` takes the samples that fit no other group

struct Group {
  std::string name;
  std::string place;              ///< "app/models/user.rb:12", or empty
  Origin origin = Origin::other;  ///< only told of a native or a kernel function
  RBPF_ROW(Group, name, place, origin)
  bool operator<(const Group& other) const { return members() < other.members(); }
};

struct Row {
  Group group;
  int64_t self = 0;   ///< charged to this group; adds up to the profile's total
  int64_t total = 0;  ///< with this group anywhere on the stack, once however often it is there
  int64_t count = 0;  ///< as `self`, but of the first sample type: samples or calls
};

class Grouping {
 public:
  using Amounts = profile::Column<GroupId, int64_t>;

  Grouping(const profile::Profile& profile, const Origins& origins, By by);
  /// By the value of a label. A `tid` has the name of its thread and its process as its place.
  Grouping(const profile::Profile& profile, const std::string& label) : Grouping(profile, std::span(&label, 1)) {}
  /// By the first of these labels that a sample has.
  Grouping(const profile::Profile& profile, std::span<const std::string> labels);
  /// By "method", "line", "file", "gem", "category" or else a label. Throws UsageError if no sample has that label.
  static Grouping named(const profile::Profile& profile, const Origins& origins, const std::string& key);

  const profile::Table<GroupId, Group>& groups() const { return groups_; }
  /// `none` for a frame that counts for its caller.
  GroupId of_frame(profile::FrameId frame) const { return of_frame_[frame]; }
  /// Whether a group's total says more than its self amount.
  bool has_totals() const { return has_totals_; }

  Amounts self(size_t column) const;
  Amounts total(size_t column) const;
  /// The groups that have any of the default sample type, the largest self amount first.
  std::vector<Row> rows() const;
  /// The same, less the group `none`.
  std::vector<Row> named_rows() const;
  /// Of the samples that `other` puts in `group`, the largest part that has a group here, or also `none`.
  std::optional<Row> largest_within(const Grouping& other, const Group& group, bool counts_none = false) const;

 private:
  const profile::Profile& profile_;
  profile::Table<GroupId, Group> groups_;
  profile::Column<profile::FrameId, GroupId> of_frame_;
  std::vector<GroupId> of_sample_;
  bool has_totals_ = false;
};

/// Throws UsageError, naming the labels that there are, unless some sample has this one.
void require_label(const profile::Profile& profile, const std::string& key);

}  // namespace rbpf::analysis
