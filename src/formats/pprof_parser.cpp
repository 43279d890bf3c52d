#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <fmt/core.h>

#include <filesystem>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_message.hpp>

#include "parser.h"
#include "pprof_schema.h"
#include "rbpf/base/error.h"
#include "rbpf/base/text.h"

namespace rbpf::formats {
namespace {

using namespace profile;
using namespace pprof;
using protozero::data_view;
using protozero::pbf_message;
using protozero::pbf_wire_type;

/// Each use of a location repeats its inlined calls, so without a limit a small file could fill the memory.
constexpr size_t max_inlined_calls = 256;

Error corrupt(std::string_view detail) {
  return {fmt::format("it is cut short, corrupt or not a pprof file ({})", detail), "copy or record it again"};
}

/// The numeric fields of a small message. Those that are absent are 0.
template <typename Field>
class Numbers {
 public:
  explicit Numbers(data_view bytes) {
    for (protozero::pbf_reader message(bytes); message.next();) {
      if (message.wire_type() == pbf_wire_type::varint && message.tag() < numbers_.size()) {
        numbers_[message.tag()] = message.get_uint64();
      } else {
        message.skip();
      }
    }
  }
  uint64_t operator[](Field field) const { return numbers_[static_cast<size_t>(field)]; }

 private:
  std::array<uint64_t, 7> numbers_{};
};

/// A repeated number may come packed, or one to a field.
void append_packed(protozero::pbf_reader& message, std::string& packed) {
  if (message.wire_type() == pbf_wire_type::varint) {
    protozero::add_varint_to_buffer(&packed, message.get_uint64());
  } else if (message.wire_type() == pbf_wire_type::length_delimited) {
    const data_view bytes = message.get_view();
    packed.append(bytes.data(), bytes.size());
  } else {
    throw corrupt("a list of numbers holds something else");
  }
}

template <typename Visit>
void for_each_number(std::string_view packed, Visit visit) {
  const char* end = packed.data() + packed.size();
  for (const char* next = packed.data(); next != end;) visit(protozero::decode_varint(&next, end));
}

int32_t line_number(uint64_t number) { return number <= INT32_MAX ? static_cast<int32_t>(number) : 0; }

int64_t checked_time(uint64_t nanoseconds) {
  if (nanoseconds > INT64_MAX / 2) throw corrupt("a time is out of range");
  return static_cast<int64_t>(nanoseconds);
}

class PprofParser : public Parser {
 public:
  explicit PprofParser(std::string_view bytes) : bytes_(bytes.data(), bytes.size()) {
    translate_errors([&] { index(); });
  }

  Metadata metadata() const override { return metadata_; }

  size_t default_column() const override {
    const auto& types = metadata_.sample_types;
    const auto found = std::ranges::find(types, string(number(Top::default_sample_type)), &ValueType::name);
    return found == types.end() || found->name.empty() ? types.size() - 1 : found - types.begin();
  }

  void parse(Profile& tables, SampleSink& sink) override {
    tables_ = &tables;
    interned_.resize(strings_.size());
    translate_errors([&] {
      for (pbf_message<Top> top(bytes_); top.next(Top::sample, pbf_wire_type::length_delimited);) {
        parse_sample(top.get_view(), sink);
      }
    });
  }

 private:
  struct Location {
    data_view bytes;
    absl::InlinedVector<FrameId, 2> frames;  ///< callers first; empty until a sample uses it
  };
  /// A part of the previous sample's stack, from its root.
  struct Prefix {
    size_t bytes;
    StackId stack;
  };

  template <typename Work>
  static void translate_errors(Work work) {
    try {
      work();
    } catch (const protozero::end_of_buffer_exception&) {
      throw corrupt("a field runs past the end");
    } catch (const protozero::exception&) {
      throw corrupt("it is not valid protobuf");
    }
  }

  /// Tables may come in any order, and after the samples, so a first pass notes where they are.
  void index() {
    std::vector<data_view> types;
    data_view period_type;
    std::string comments;
    for (pbf_message<Top> top(bytes_); top.next();) {
      const Top field = top.tag();
      if (field == Top::comment) {
        append_packed(top, comments);
      } else if (top.wire_type() == pbf_wire_type::varint && index_of(field) < numbers_.size()) {
        numbers_[index_of(field)] = top.get_uint64();
      } else if (top.wire_type() != pbf_wire_type::length_delimited) {
        top.skip();
      } else {
        const data_view view = top.get_view();
        if (field == Top::string_table) strings_.emplace_back(view.data(), view.size());
        if (field == Top::sample_type) types.push_back(view);
        if (field == Top::period_type) period_type = view;
        if (field == Top::mapping) mappings_[Numbers<MappingField>(view)[MappingField::id]] = view;
        if (field == Top::function) functions_[Numbers<FunctionField>(view)[FunctionField::id]] = view;
        if (field == Top::location) locations_[Numbers<LocationField>(view)[LocationField::id]].bytes = view;
      }
    }
    if (types.empty()) throw corrupt("it has no sample type");
    for (const data_view type : types) metadata_.sample_types.push_back(value_type(type));
    metadata_.period_type = value_type(period_type);
    metadata_.period = checked_time(number(Top::period));
    metadata_.start_ns = checked_time(number(Top::time_nanos));
    metadata_.duration = Duration(checked_time(number(Top::duration_nanos)));
    for_each_number(comments, [&](uint64_t id) { add_fact(printable(string(id))); });
  }

  void add_fact(const std::string& comment) {
    const size_t equals = comment.find('=');
    if (!comment.starts_with(fact_prefix) || equals == std::string::npos) return;
    metadata_.facts[comment.substr(fact_prefix.size(), equals - fact_prefix.size())] = comment.substr(equals + 1);
  }

  uint64_t number(Top field) const { return numbers_[index_of(field)]; }

  ValueType value_type(data_view bytes) const {
    const Numbers<ValueTypeField> type(bytes);
    return {printable(string(type[ValueTypeField::type])), printable(string(type[ValueTypeField::unit]))};
  }

  std::string_view string(uint64_t id) const {
    if (id >= strings_.size()) throw corrupt(fmt::format("string {} is missing", id));
    return strings_[id];
  }

  StringId intern(uint64_t id) {
    const std::string_view text = string(id);
    if (interned_[id] == StringId::empty && !text.empty()) interned_[id] = tables_->intern(text);
    return interned_[id];
  }

  template <typename Map>
  static auto& lookup(Map& rows, uint64_t id, std::string_view what) {
    const auto found = rows.find(id);
    if (found == rows.end()) throw corrupt(fmt::format("{} {} is missing", what, id));
    return found->second;
  }

  FrameId frame_of_line(data_view bytes, Mapping mapping, uint32_t address) {
    const Numbers<LineField> line(bytes);
    const Numbers<FunctionField> function(lookup(functions_, line[LineField::function_id], "function"));
    StringId name = intern(function[FunctionField::name]);
    if (name == StringId::empty) name = intern(function[FunctionField::system_name]);
    if (mapping.file == StringId::empty) mapping.file = tables_->intern(guess_mapping(tables_->text(name)));
    const FunctionId id = tables_->functions.intern({name, intern(function[FunctionField::filename]),
                                                     line_number(function[FunctionField::start_line]),
                                                     tables_->mappings.intern(mapping)});
    return tables_->frames.intern({id, line_number(line[LineField::line]), address});
  }

  /// Another profiler's addresses are those of one process, and would keep the same function in two files apart.
  Mapping mapping_of(uint64_t id) {
    if (id == 0) return {};
    const Numbers<MappingField> fields(lookup(mappings_, id, "mapping"));
    const StringId file = intern(fields[MappingField::filename]);
    if (!metadata_.facts.contains("mode")) return {file};
    return {file, intern(fields[MappingField::build_id]), fields[MappingField::start], fields[MappingField::limit],
            fields[MappingField::offset]};
  }

  absl::InlinedVector<FrameId, 2> resolve(data_view bytes) {
    const Numbers<LocationField> location(bytes);
    const Mapping mapping = mapping_of(location[LocationField::mapping_id]);
    const auto address = static_cast<uint32_t>(mapping.limit ? location[LocationField::address] - mapping.start : 0);
    absl::InlinedVector<FrameId, 2> frames;
    for (pbf_message<LocationField> message(bytes);
         message.next(LocationField::line, pbf_wire_type::length_delimited);) {
      if (frames.size() == max_inlined_calls) throw corrupt("a location has over 256 inlined calls");
      frames.insert(frames.begin(), frame_of_line(message.get_view(), mapping, address));
    }
    if (frames.empty()) {
      const std::string path(tables_->text(mapping.file));
      const std::string name =
          fmt::format("{}@{:#x}", std::filesystem::path(path).filename().string(), location[LocationField::address]);
      frames.push_back(tables_->frames.intern({tables_->intern_function(name, "", 0, path), 0}));
    }
    return frames;
  }

  /// Location ids go leaf first. Those at the end that the previous sample had too need not be looked at again.
  StackId intern_stack() {
    const auto shared = static_cast<size_t>(
        std::mismatch(ids_.rbegin(), ids_.rend(), previous_ids_.rbegin(), previous_ids_.rend()).first - ids_.rbegin());
    // An id is known to be whole only if the byte before it is shared too.
    while (prefixes_.size() > 1 && prefixes_.back().bytes >= shared) prefixes_.pop_back();
    for (size_t end = ids_.size() - prefixes_.back().bytes; end > 0;) {
      size_t start = end - 1;
      while (start > 0 && (ids_[start - 1] & 0x80) != 0) --start;
      const char* digits = ids_.data() + start;
      Location& location = lookup(locations_, protozero::decode_varint(&digits, ids_.data() + end), "location");
      if (location.frames.empty()) location.frames = resolve(location.bytes);
      StackId stack = prefixes_.back().stack;
      for (const FrameId frame : location.frames) stack = tables_->push(stack, frame);
      prefixes_.push_back({ids_.size() - start, stack});
      end = start;
    }
    std::swap(ids_, previous_ids_);
    return prefixes_.back().stack;
  }

  void parse_sample(data_view bytes, SampleSink& sink) {
    ids_.clear();
    packed_values_.clear();
    labels_.clear();
    int64_t timestamp_ns = 0;
    for (pbf_message<SampleField> message(bytes); message.next();) {
      if (message.tag() == SampleField::location_id) {
        append_packed(message, ids_);
      } else if (message.tag() == SampleField::value) {
        append_packed(message, packed_values_);
      } else if (message.tag() == SampleField::label && message.wire_type() == pbf_wire_type::length_delimited) {
        const Numbers<LabelField> label(message.get_view());
        if (string(label[LabelField::key]) == timestamp_label) {
          timestamp_ns = checked_time(label[LabelField::num]);
        } else {
          labels_.push_back({intern(label[LabelField::key]), intern(label[LabelField::str]),
                             static_cast<int64_t>(label[LabelField::num])});
        }
      } else {
        message.skip();
      }
    }
    values_.clear();
    for_each_number(packed_values_, [&](uint64_t value) { values_.push_back(static_cast<int64_t>(value)); });
    if (values_.size() != metadata_.sample_types.size()) throw corrupt("a sample has the wrong number of values");
    if (sink.wants(timestamp_ns))
      sink.add({intern_stack(), tables_->label_sets.intern(labels_), timestamp_ns}, values_);
  }

  data_view bytes_;
  std::array<uint64_t, 15> numbers_{};  ///< the top message's, by field
  Metadata metadata_;
  std::vector<std::string_view> strings_;
  absl::flat_hash_map<uint64_t, data_view> mappings_;
  absl::flat_hash_map<uint64_t, data_view> functions_;
  absl::flat_hash_map<uint64_t, Location> locations_;

  Profile* tables_ = nullptr;
  std::vector<StringId> interned_;
  std::string previous_ids_;
  std::vector<Prefix> prefixes_ = {{0, StackId::empty}};

  // The sample being read. They are members so that their memory is used again.
  std::string ids_;
  std::string packed_values_;
  std::vector<int64_t> values_;
  LabelSet labels_;
};

}  // namespace

std::unique_ptr<Parser> pprof_parser(std::string_view bytes) { return std::make_unique<PprofParser>(bytes); }

std::optional<Interval> leading_interval(std::string_view first_bytes) {
  pbf_message<Top> top(first_bytes.data(), first_bytes.size());
  const auto next_is = [&](Top field) {
    return top.next() && top.tag() == field && top.has_wire_type(pbf_wire_type::varint);
  };
  try {
    if (!next_is(Top::time_nanos)) return std::nullopt;
    const int64_t start = checked_time(top.get_uint64());
    if (start == 0 || !next_is(Top::duration_nanos)) return std::nullopt;
    return Interval{start, start + checked_time(top.get_uint64())};
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

}  // namespace rbpf::formats
