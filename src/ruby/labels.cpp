#include "rbpf/ruby/labels.h"

#include <fmt/core.h>
#include <re2/re2.h>

namespace rbpf::ruby {
namespace {

/// As against "<main>", "<class:Foo>", "singleton class" and the like.
bool is_method_name(std::string_view label) {
  return label.find(' ') == std::string_view::npos &&
         (label == "<=>" || !(label.starts_with('<') && label.ends_with('>')));
}

}  // namespace

std::string backtrace_name(std::string_view label, std::string_view prefix) {
  const bool is_block = label.starts_with("block in ") || label.starts_with("block (");
  const size_t nesting = is_block ? std::min(label.find(" in ") + 4, label.size()) : 0;
  const std::string_view base = label.substr(nesting);
  return fmt::format("{}{}{}", label.substr(0, nesting), is_method_name(base) ? prefix : "", base);
}

std::string stable_name(std::string name) {
  if (name.find(":0x") != std::string::npos) {
    static const RE2 address(":0x[0-9a-f]{8,}", RE2::Latin1);
    RE2::GlobalReplace(&name, address, "");
  }
  // "_app_views_issues_index_html_erb__1234567890123456789_12340": a String's hash, then an object id.
  if (name.find("__") != std::string::npos) {
    static const RE2 template_suffix(R"((^|[ #.])(_\w*?)___?\d{6,}_\d+$)", RE2::Latin1);
    RE2::Replace(&name, template_suffix, R"(\1\2)");
  }
  return name;
}

}  // namespace rbpf::ruby
