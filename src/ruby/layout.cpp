#include "rbpf/ruby/layout.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "rbpf/base/error.h"
#include "rbpf/os/process.h"

namespace rbpf::ruby {
namespace {

constexpr std::string_view remedy = "make it with scripts/generate-layout";

class Row {
 public:
  Row(std::string_view text, std::string_view origin)
      : json_(nlohmann::json::parse(text, nullptr, false)), origin_(origin) {
    if (!json_.is_object()) throw Error(fmt::format("{} is not a JSON object in UTF-8", origin), remedy);
  }

  int number(const char* key, int lowest = 0, int highest = UINT16_MAX) const {
    const auto value = json_.find(key);
    if (value == json_.end() || !value->is_number_integer() || *value < lowest || *value > highest) {
      throw Error(fmt::format("{} needs \"{}\", a whole number from {} to {}", origin_, key, lowest, highest), remedy);
    }
    return *value;
  }

  std::string text(const char* key) const {
    const auto value = json_.find(key);
    if (value == json_.end() || !value->is_string()) {
      throw Error(fmt::format("{} needs the text \"{}\"", origin_, key), remedy);
    }
    return *value;
  }

  size_t choice(const char* key, std::initializer_list<std::string_view> names) const {
    const auto* found = std::find(names.begin(), names.end(), text(key));
    if (found == names.end()) throw Error(fmt::format("{} has an unknown \"{}\"", origin_, key), remedy);
    return found - names.begin();
  }

  /// The walk copies the first `size` bytes of a struct and takes whole words from them.
  void expect_words(std::initializer_list<const char*> keys, int size) const {
    for (const char* key : keys) {
      if (number(key, 0, size - 8) % 8 != 0) {
        throw Error(fmt::format("{} has a \"{}\" that is no multiple of 8", origin_, key), remedy);
      }
    }
  }

 private:
  nlohmann::json json_;
  std::string_view origin_;
};

void read_class_names(const Row& row, Layout& layout) {
  layout.class_names = static_cast<ClassNames>(row.choice("class_names", {"table", "shapes", "fields"}));
  if (layout.class_names == ClassNames::fields) {
    layout.extension_path = row.number("extension_path");
    layout.extension_attached = row.number("extension_attached");
    layout.extension_permanent_bit = row.number("extension_permanent_bit");
    return;
  }
  layout.extension_variables = row.number("extension_variables");
  if (layout.class_names == ClassNames::shapes) {
    layout.shape_size = row.number("shape_size");
    layout.shape_name = row.number("shape_name");
    layout.shape_next_index = row.number("shape_next_index");
    layout.shape_parent = row.number("shape_parent");
  }
}

}  // namespace

Layout parse_layout(std::string_view json, std::string_view origin) {
  const Row row(json, origin);
  Layout layout;
  layout.version = row.text("version");
#define READ(name) layout.walk.name = row.number(#name);
  WALK_LAYOUT_FIELDS(READ)
#undef READ
#define READ(name) layout.name = row.number(#name, -UINT16_MAX);
  RBPF_LAYOUT_FIELDS(READ)
#undef READ
  layout.has_thread_local_ec = row.choice("current_ec", {"global", "thread_local"}) == 1;
  layout.thread_name_anchor = row.text("thread_name_anchor");
  read_class_names(row, layout);

  row.number("line_entry_size", 4, 32);
  row.expect_words({"frame_size", "ec_stack", "ec_stack_size", "ec_cfp", "ec_fiber", "ec_thread"}, 128);
  row.expect_words({"frame_pc", "frame_sp", "frame_iseq", "frame_self", "frame_ep", "frame_jit_return"},
                   row.number("frame_size", 8));
  row.expect_words({"body_bytecode", "body_path", "body_label", "definition_id", "definition_serial"}, 128);
  row.expect_words({"body_first_line"}, 112);
  row.expect_words({"iseq_body", "entry_definition", "entry_owner"}, 40);
  row.expect_words({"major_count_before_count"}, 56);
  return layout;
}

Layout read_layout(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw os_error(fmt::format("cannot read the layout '{}'", path), errno, remedy);
  return parse_layout(os::read_text(file, 1 << 16), fmt::format("the layout '{}'", path));
}

const std::vector<Layout>& built_in_layouts() {
  static const std::vector<Layout> layouts = [] {
    std::vector<Layout> parsed;
    for (const char* json : {
#include "layouts.inc"
         }) {
      parsed.push_back(parse_layout(json, "a built-in layout"));
    }
    return parsed;
  }();
  return layouts;
}

}  // namespace rbpf::ruby
