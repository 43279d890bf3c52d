// The model that every source fills and every format reads. It knows nothing of Ruby, BPF or Linux.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "rbpf/base/duration.h"
#include "rbpf/profile/table.h"

namespace rbpf::profile {

enum class StringId : uint32_t { empty };
enum class MappingId : uint32_t {};
enum class FunctionId : uint32_t {};
enum class FrameId : uint32_t {};
enum class StackId : uint32_t { empty };
enum class LabelSetId : uint32_t { empty };

/// A frame's kind is its mapping: one of these, or an ELF file's path.
inline constexpr std::string_view ruby_mapping = "[ruby]";
inline constexpr std::string_view cfunc_mapping = "[cfunc]";
inline constexpr std::string_view synthetic_mapping = "[synthetic]";
inline constexpr std::string_view kernel_mapping = "[kernel]";

/// Gives a struct equality and hashing over the listed members.
#define RBPF_ROW(Type, ...)                                      \
  auto members() const { return std::tie(__VA_ARGS__); }         \
  bool operator==(const Type&) const = default;                  \
  template <typename H> /* NOLINTNEXTLINE(*identifier-naming) */ \
  friend H AbslHashValue(H hash, const Type& row) {              \
    return H::combine(std::move(hash), row.members());           \
  }

/// Addresses are those that the file was linked for, so that they are the same in every process.
struct Mapping {
  StringId file;
  StringId build_id{};
  uint64_t start = 0;
  uint64_t limit = 0;
  uint64_t offset = 0;  ///< of `start` in the file
  RBPF_ROW(Mapping, file, build_id, start, limit, offset)
};

struct Function {
  StringId name;
  StringId file;
  int32_t first_line;
  MappingId mapping;
  RBPF_ROW(Function, name, file, first_line, mapping)
};

struct Frame {
  FunctionId function;
  int32_t line;          ///< 0 when unknown
  uint32_t address = 0;  ///< of native code, from its mapping's start
  RBPF_ROW(Frame, function, line, address)
};

/// Stacks form a tree. A caller's id is always lower than its callee's.
struct Stack {
  StackId caller;
  FrameId leaf;
  RBPF_ROW(Stack, caller, leaf)
};

/// Numeric when `text` is empty.
struct Label {
  StringId key;
  StringId text;
  int64_t number;
  RBPF_ROW(Label, key, text, number)
};

using LabelSet = std::vector<Label>;

/// What tells samples apart. Their values are in Profile::values.
struct Sample {
  StackId stack;
  LabelSetId labels;
  int64_t timestamp_ns;  ///< Unix time, or 0 without a timeline
  RBPF_ROW(Sample, stack, labels, timestamp_ns)
};

struct ValueType {
  std::string name;
  std::string unit;
  bool operator==(const ValueType&) const = default;
};

struct Metadata {
  std::vector<ValueType> sample_types;  ///< the last is the default
  ValueType period_type;
  int64_t period = 0;
  int64_t start_ns = 0;  ///< Unix time
  Duration duration{};
  std::map<std::string, std::string> facts;  ///< stored as "rbpf.KEY=VALUE" comments
};

class Profile {
 public:
  explicit Profile(Metadata initial);

  /// Every string is made printable() here, so formats need only their own quoting.
  StringId intern(std::string_view bytes);
  FunctionId intern_function(std::string_view name, std::string_view file, int32_t first_line,
                             std::string_view mapping);
  /// A frame that is no method, such as "(garbage collection)".
  FrameId intern_synthetic(std::string_view name);
  StackId push(StackId caller, FrameId leaf) {
    // A run of new frames gets consecutive ids, so most frames of a known stack need no hashing.
    const auto next = static_cast<StackId>(index_of(caller) + 1);
    return index_of(next) < stacks.size() && stacks[next] == Stack{caller, leaf} ? next : stacks.intern({caller, leaf});
  }

  /// Adds to the sample's values, of which there is one per sample type.
  void add(const Sample& sample, std::span<const int64_t> amounts);

  std::string_view text(StringId id) const { return strings[id]; }
  std::span<const int64_t> values(size_t sample_index) const;
  /// The value of the default sample type, which is what reports show.
  int64_t amount(size_t sample_index) const { return values(sample_index).back(); }
  const Function& function_of(FrameId frame) const { return functions[frames[frame].function]; }
  std::string_view mapping_of(const Function& function) const { return text(mappings[function.mapping].file); }
  /// The label's text, or its number in decimal.
  std::string value_of(const Label& label) const;
  /// The value of the label with this key; empty if there is none.
  std::string label(LabelSetId labels, std::string_view key) const;
  /// The index of the default sample type.
  size_t default_column() const { return metadata.sample_types.size() - 1; }
  /// The sum over all samples of one sample type's values.
  int64_t total(size_t column) const;
  /// Each stack's sum of one sample type's values, without its callees'.
  Column<StackId, int64_t> self_amounts(size_t column) const;
  /// Root first.
  std::vector<FrameId> frames_of(StackId stack) const;
  /// A fact of the metadata, made printable; empty if it is absent.
  std::string fact(const std::string& key) const;

  /// Calls `visit(id, stack)` for every stack but the empty one, callers before their callees.
  template <typename Visit>
  void for_each_stack(Visit visit) const {
    for (uint32_t i = 1; i < stacks.size(); ++i) visit(StackId{i}, stacks[StackId{i}]);
  }
  /// The same, callees before their callers.
  template <typename Visit>
  void for_each_stack_upwards(Visit visit) const {
    for (auto i = static_cast<uint32_t>(stacks.size() - 1); i > 0; --i) visit(StackId{i}, stacks[StackId{i}]);
  }

  Metadata metadata;
  Table<StringId, std::string> strings;
  Table<MappingId, Mapping> mappings;
  Table<FunctionId, Function> functions;
  Table<FrameId, Frame> frames;
  Table<StackId, Stack> stacks;
  Table<LabelSetId, LabelSet> label_sets;
  Table<size_t, Sample> samples;

 private:
  std::vector<int64_t> values_;
};

}  // namespace rbpf::profile
