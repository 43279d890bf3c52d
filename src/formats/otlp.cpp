#include "rbpf/formats/otlp.h"

#include <protozero/pbf_writer.hpp>

#include "gzip.h"

namespace rbpf::formats {
namespace {

using namespace profile;
using protozero::pbf_writer;

// Field numbers, as MESSAGE_FIELD. Those of Sample are from release 1.10, which renumbered them.
// clang-format off
enum : uint32_t {
  request_resource_profiles = 1, request_dictionary = 2,
  resource_profiles_resource = 1, resource_profiles_scope_profiles = 2,
  resource_attributes = 1,
  scope_profiles_scope = 1, scope_profiles_profiles = 2,
  scope_name = 1, scope_version = 2,
  attribute_key = 1, attribute_value = 2,
  any_value_string = 1,
  profile_sample_type = 1, profile_samples = 2, profile_time = 3, profile_duration = 4, profile_period_type = 5,
  profile_period = 6, profile_id = 7,
  value_type_type = 1, value_type_unit = 2,
  sample_stack = 1, sample_attributes = 2, sample_values = 4,
  dictionary_mappings = 1, dictionary_locations = 2, dictionary_functions = 3, dictionary_links = 4,
  dictionary_strings = 5, dictionary_attributes = 6, dictionary_stacks = 7,
  mapping_start = 1, mapping_limit = 2, mapping_offset = 3, mapping_filename = 4, mapping_attributes = 5,
  location_mapping = 1, location_address = 2, location_lines = 3, location_attributes = 4,
  line_function = 1, line_line = 2,
  function_name = 1, function_filename = 3, function_start_line = 4,
  link_trace_id = 1, link_span_id = 2,
  stack_locations = 1,
};
// clang-format on

/// Every table starts with a zero entry, which the profile's own mappings, functions and frames do not.
template <typename Id>
uint32_t after_zero(Id id) {
  return index_of(id) + 1;
}

class OtlpWriter {
 public:
  explicit OtlpWriter(const Profile& profile) : profile_(profile), strings_(profile.strings) {
    attributes_.intern({});
    stacks_.intern(StackId::empty);
  }

  std::string request(const std::map<std::string, std::string>& resource, const std::string& id) {
    std::string bytes;
    pbf_writer request(bytes);
    {
      pbf_writer resource_profiles(request, request_resource_profiles);
      add_resource({resource_profiles, resource_profiles_resource}, resource);
      pbf_writer scope_profiles(resource_profiles, resource_profiles_scope_profiles);
      {
        pbf_writer scope(scope_profiles, scope_profiles_scope);
        scope.add_string(scope_name, "rbpf");
        scope.add_string(scope_version, profile_.fact("version"));
      }
      // A profile has one sample type. The number of samples says nothing that the other type does not.
      for (size_t column = 0; column <= profile_.default_column(); ++column) {
        if (column < profile_.default_column() && profile_.metadata.sample_types[column].name == "samples") continue;
        std::string own_id = id;
        own_id.back() = static_cast<char>(own_id.back() + profile_.default_column() - column);
        add_profile({scope_profiles, scope_profiles_profiles}, column, own_id);
      }
    }
    add_dictionary({request, request_dictionary});
    return bytes;
  }

 private:
  uint32_t string(const std::string& text) { return index_of(strings_.intern(text)); }

  static void add_resource(pbf_writer message, const std::map<std::string, std::string>& attributes) {
    for (const auto& [key, value] : attributes) {
      pbf_writer attribute(message, resource_attributes);
      attribute.add_string(attribute_key, key);
      pbf_writer(attribute, attribute_value).add_string(any_value_string, value);
    }
  }

  void add_value_type(pbf_writer message, const ValueType& type) {
    message.add_uint32(value_type_type, string(type.name));
    message.add_uint32(value_type_unit, string(type.unit));
  }

  void add_profile(pbf_writer message, size_t column, const std::string& id) {
    const Metadata& metadata = profile_.metadata;
    const ValueType& type = metadata.sample_types[column];
    // Receivers know a CPU profile as counts of a period, which is how OpenTelemetry's own profiler sends it.
    const bool is_cpu = type.name == "cpu" && metadata.period > 0;
    const int64_t unit = is_cpu ? metadata.period : 1;
    add_value_type({message, profile_sample_type}, is_cpu ? ValueType{"samples", "count"} : type);
    add_value_type({message, profile_period_type}, metadata.period_type);
    message.add_int64(profile_period, metadata.period);
    message.add_fixed64(profile_time, metadata.start_ns);
    message.add_uint64(profile_duration, metadata.duration.count());
    message.add_bytes(profile_id, id);
    for_each_row(profile_.samples, [&](size_t index, const Sample& row) {
      pbf_writer sample(message, profile_samples);
      sample.add_uint32(sample_stack, stacks_.intern(row.stack));
      protozero::packed_field_int64(sample, sample_values)
          .add_element((profile_.values(index)[column] + unit / 2) / unit);
      protozero::packed_field_uint32 attributes(sample, sample_attributes);
      for (const Label& label : profile_.label_sets[row.labels]) {
        if (label.text == StringId::empty) continue;
        attributes.add_element(attributes_.intern({index_of(label.key), std::string(profile_.text(label.text))}));
      }
    });
  }

  /// The attribute that says which language a mapping's frames are in.
  uint32_t frame_type_of(const Mapping& mapping) {
    const std::string_view file = profile_.text(mapping.file);
    const char* type = file == kernel_mapping ? "kernel" : file.starts_with('[') ? "ruby" : "native";
    return attributes_.intern({string("profile.frame.type"), type});
  }

  void add_dictionary(pbf_writer dictionary) {
    for (const uint32_t table :
         {dictionary_mappings, dictionary_locations, dictionary_functions, dictionary_attributes, dictionary_stacks}) {
      dictionary.add_message(table, std::string());
    }
    {
      pbf_writer link(dictionary, dictionary_links);
      link.add_bytes(link_trace_id, std::string(16, '\0'));
      link.add_bytes(link_span_id, std::string(8, '\0'));
    }
    add_code(dictionary);
    for_each_row(stacks_, [&](uint32_t index, StackId id) {
      if (index == 0) return;
      pbf_writer stack(dictionary, dictionary_stacks);
      protozero::packed_field_uint32 locations(stack, stack_locations);
      for (; id != StackId::empty; id = profile_.stacks[id].caller) {
        locations.add_element(after_zero(profile_.stacks[id].leaf));
      }
    });
    for_each_row(attributes_, [&](uint32_t index, const Attribute& row) {
      if (index == 0) return;
      pbf_writer attribute(dictionary, dictionary_attributes);
      attribute.add_uint32(attribute_key, row.first);
      pbf_writer(attribute, attribute_value).add_string(any_value_string, row.second);
    });
    for (const std::string& text : strings_) dictionary.add_string(dictionary_strings, text);
  }

  void add_mapping(pbf_writer message, const Mapping& mapping) {
    message.add_uint32(mapping_filename, index_of(mapping.file));
    if (mapping.limit == 0) return;
    message.add_uint64(mapping_start, mapping.start);
    message.add_uint64(mapping_limit, mapping.limit);
    message.add_uint64(mapping_offset, mapping.offset);
    if (mapping.build_id == StringId::empty) return;
    protozero::packed_field_uint32(message, mapping_attributes)
        .add_element(
            attributes_.intern({string("process.executable.build_id.gnu"), profile_.strings[mapping.build_id]}));
  }

  void add_code(pbf_writer& dictionary) {
    std::vector<uint32_t> frame_types;
    for (const Mapping& mapping : profile_.mappings) {
      add_mapping({dictionary, dictionary_mappings}, mapping);
      frame_types.push_back(frame_type_of(mapping));
    }
    for (const Function& row : profile_.functions) {
      pbf_writer function(dictionary, dictionary_functions);
      function.add_uint32(function_name, index_of(row.name));
      function.add_uint32(function_filename, index_of(row.file));
      function.add_int64(function_start_line, row.first_line);
    }
    for (const Frame& frame : profile_.frames) {
      const MappingId mapping = profile_.functions[frame.function].mapping;
      pbf_writer location(dictionary, dictionary_locations);
      location.add_uint32(location_mapping, after_zero(mapping));
      const uint64_t address = profile_.mappings[mapping].start + frame.address;
      if (address != 0) location.add_uint64(location_address, address);
      protozero::packed_field_uint32(location, location_attributes).add_element(frame_types[index_of(mapping)]);
      pbf_writer line(location, location_lines);
      line.add_uint32(line_function, after_zero(frame.function));
      line.add_int64(line_line, frame.line);
    }
  }

  using Attribute = std::pair<uint32_t, std::string>;

  const Profile& profile_;
  Table<StringId, std::string> strings_;
  Table<uint32_t, Attribute> attributes_;
  Table<uint32_t, StackId> stacks_;
};

}  // namespace

void write_otlp(const Profile& profile, const std::map<std::string, std::string>& resource, const std::string& id,
                std::ostream& out) {
  GzipWriter gzip(out);
  gzip.write(OtlpWriter(profile).request(resource, id));
  gzip.finish();
}

}  // namespace rbpf::formats
