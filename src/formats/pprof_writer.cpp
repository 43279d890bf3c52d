#include <algorithm>
#include <numeric>
#include <protozero/pbf_builder.hpp>

#include "gzip.h"
#include "pprof_schema.h"
#include "rbpf/base/text.h"
#include "rbpf/formats/pprof.h"
#include "rbpf/profile/tree.h"

namespace rbpf::formats {
namespace {

using namespace profile;
using namespace pprof;
using protozero::pbf_builder;

/// pprof counts mappings, functions and locations from 1.
template <typename Id>
uint64_t pprof_id(Id id) {
  return index_of(id) + 1;
}

class PprofWriter {
 public:
  PprofWriter(const Profile& profile, std::ostream& out) : profile_(profile), gzip_(out) {}

  void write() {
    // These go first, so that a search by time need not unpack every file.
    top().add_int64(Top::time_nanos, profile_.metadata.start_ns);
    top().add_int64(Top::duration_nanos, profile_.metadata.duration.count());
    for (const std::string& text : profile_.strings) add_string(text);
    add_metadata();
    for_each_row(profile_.mappings, [&](MappingId id, const Mapping& row) { add_mapping(id, row); });
    for_each_row(profile_.functions, [&](FunctionId id, const Function& row) { add_function(id, row); });
    for_each_row(profile_.frames, [&](FrameId id, const Frame& row) { add_location(id, row); });
    const uint64_t timestamp_key = add_string(timestamp_label);
    for (const uint32_t index : samples_in_tree_order()) add_sample(index, timestamp_key);
    gzip_.write(buffer_);
    gzip_.finish();
  }

 private:
  /// A message is just its fields one after another, so the buffer can be sent on between any two.
  pbf_builder<Top>& top() {
    if (buffer_.size() >= 1 << 16) {
      gzip_.write(buffer_);
      buffer_.clear();
    }
    return top_;
  }

  uint64_t add_string(std::string_view text) {
    top().add_string(Top::string_table, text.data(), text.size());
    return string_count_++;
  }

  void add_value_type(Top field, const ValueType& type) {
    const uint64_t name = add_string(type.name);
    const uint64_t unit = add_string(type.unit);
    pbf_builder<ValueTypeField> message(top(), field);
    message.add_uint64(ValueTypeField::type, name);
    message.add_uint64(ValueTypeField::unit, unit);
  }

  void add_metadata() {
    const Metadata& metadata = profile_.metadata;
    for (const ValueType& type : metadata.sample_types) add_value_type(Top::sample_type, type);
    add_value_type(Top::period_type, metadata.period_type);
    top().add_int64(Top::period, metadata.period);
    std::vector<uint64_t> comments;
    for (const auto& [key, value] : metadata.facts) {
      comments.push_back(add_string(printable(std::string(fact_prefix).append(key).append("=").append(value))));
    }
    top().add_packed_uint64(Top::comment, comments.begin(), comments.end());
  }

  void add_mapping(MappingId id, const Mapping& mapping) {
    pbf_builder<MappingField> message(top(), Top::mapping);
    message.add_uint64(MappingField::id, pprof_id(id));
    message.add_uint64(MappingField::filename, index_of(mapping.file));
    if (mapping.limit != 0) {
      message.add_uint64(MappingField::start, mapping.start);
      message.add_uint64(MappingField::limit, mapping.limit);
      message.add_uint64(MappingField::offset, mapping.offset);
      message.add_uint64(MappingField::build_id, index_of(mapping.build_id));
    }
    // Without these, pprof looks for a binary to symbolize with, and warns.
    message.add_bool(MappingField::has_functions, true);
    message.add_bool(MappingField::has_filenames, true);
    message.add_bool(MappingField::has_line_numbers, true);
  }

  // There is no system_name: pprof would take the name for C++ and strip "<main>" to nothing.
  void add_function(FunctionId id, const Function& function) {
    pbf_builder<FunctionField> message(top(), Top::function);
    message.add_uint64(FunctionField::id, pprof_id(id));
    message.add_uint64(FunctionField::name, index_of(function.name));
    message.add_uint64(FunctionField::filename, index_of(function.file));
    message.add_int64(FunctionField::start_line, function.first_line);
  }

  void add_location(FrameId id, const Frame& frame) {
    pbf_builder<LocationField> message(top(), Top::location);
    message.add_uint64(LocationField::id, pprof_id(id));
    const MappingId mapping = profile_.functions[frame.function].mapping;
    message.add_uint64(LocationField::mapping_id, pprof_id(mapping));
    const uint64_t address = profile_.mappings[mapping].start + frame.address;
    if (address != 0) message.add_uint64(LocationField::address, address);
    pbf_builder<LineField> line(message, LocationField::line);
    line.add_uint64(LineField::function_id, pprof_id(frame.function));
    line.add_int64(LineField::line, frame.line);
  }

  /// Neighbours then share most of their frames, which makes the file smaller and quicker to read.
  std::vector<uint32_t> samples_in_tree_order() const {
    const auto ranks = Tree(profile_).ranks();
    std::vector<uint32_t> order(profile_.samples.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](uint32_t i) { return std::pair(ranks[profile_.samples[i].stack], i); });
    return order;
  }

  void add_sample(size_t index, uint64_t timestamp_key) {
    const Sample& sample = profile_.samples[index];
    pbf_builder<SampleField> message(top(), Top::sample);
    {
      protozero::packed_field_uint64 locations(message, static_cast<uint32_t>(SampleField::location_id));
      for (StackId id = sample.stack; id != StackId::empty; id = profile_.stacks[id].caller) {
        locations.add_element(pprof_id(profile_.stacks[id].leaf));
      }
    }
    const auto values = profile_.values(index);
    message.add_packed_int64(SampleField::value, values.begin(), values.end());
    for (const Label& label : profile_.label_sets[sample.labels]) {
      add_label(message, index_of(label.key), label.text, label.number);
    }
    if (sample.timestamp_ns != 0) add_label(message, timestamp_key, StringId::empty, sample.timestamp_ns);
  }

  static void add_label(pbf_builder<SampleField>& sample, uint64_t key, StringId text, int64_t number) {
    pbf_builder<LabelField> message(sample, SampleField::label);
    message.add_uint64(LabelField::key, key);
    if (text == StringId::empty) {
      message.add_int64(LabelField::num, number);
    } else {
      message.add_uint64(LabelField::str, index_of(text));
    }
  }

  const Profile& profile_;
  GzipWriter gzip_;
  std::string buffer_;
  pbf_builder<Top> top_{buffer_};
  uint64_t string_count_ = 0;
};

}  // namespace

void write_pprof(const Profile& profile, std::ostream& out) { PprofWriter(profile, out).write(); }

}  // namespace rbpf::formats
