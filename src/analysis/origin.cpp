#include "rbpf/analysis/origin.h"

#include <absl/strings/str_split.h>
#include <re2/re2.h>

namespace rbpf::analysis {
namespace {

using namespace profile;

constexpr std::string_view folded_prefix = "(gem ";

struct Rule {
  std::string_view result;
  RE2 pattern;
};

template <size_t count>
std::optional<std::string_view> first_match(const Rule (&rules)[count], std::string_view text) {
  for (const Rule& rule : rules) {
    if (RE2::FullMatch({text.data(), text.size()}, rule.pattern)) return rule.result;
  }
  return std::nullopt;
}

std::string_view category_of_gem(std::string_view gem) {
  static const Rule rules[] = {
      {"ORM", {"activerecord.*|active_record|activemodel|active_model|arel|sequel|mongoid|rom(-.*)?"}},
      {"database driver", {"sqlite3|pg|mysql2|trilogy|tiny_tds|ruby-oci8|mongo|bson|(hi)?redis(-client)?|dalli"}},
      {"views",
       {"actionview|action_view|erubi|erubis|haml|hamlit|slim|temple|tilt|liquid|jbuilder|phlex.*|view_component"}},
      // Every layer calls these, so naming them would hide which layer is slow.
      {"", {"activesupport|active_support|concurrent-ruby|concurrent"}},
  };
  return first_match(rules, gem).value_or("other gems");
}

Code gem_code(const std::string& gem, std::string path) {
  return {Origin::gem, gem, std::move(path), category_of_gem(gem)};
}

Code c_method_code(std::string_view name) {
  static const Rule extensions[] = {
      {"sqlite3", {"SQLite3[:.].*"}},   {"pg", {"PG[:.].*"}},
      {"mysql2", {"Mysql2[:.].*"}},     {"trilogy", {"Trilogy[:.#].*"}},
      {"nokogiri", {"Nokogiri[:.].*"}}, {"hiredis-client", {"RedisClient::Hiredis.*"}},
  };
  const auto gem = first_match(extensions, name);
  if (!gem) return {.origin = Origin::c_method, .serves_caller = true};
  return {Origin::c_method, std::string(*gem), "", category_of_gem(*gem)};
}

Code synthetic_code(std::string_view name) {
  if (name == "(garbage collection)" || name == "(marking)" || name == "(sweeping)" || name == "(compacting)") {
    return {.origin = Origin::gc, .category = gc_category};
  }
  if (name.starts_with(folded_prefix) && name.ends_with(')')) {
    return gem_code(std::string(name.substr(folded_prefix.size(), name.size() - folded_prefix.size() - 1)), "");
  }
  return {};
}

/// Knows the places where RubyGems, Bundler, Ruby and distributions install code.
std::optional<Code> library_code(const std::string& file) {
  static const RE2 git_subdirectory(R"(.*/bundler/gems/[^/]+-[0-9a-f]{12}/([^/]+)/(lib/.*))");
  static const RE2 installed(R"(.*/gems/([^/]+?)-(?:\d+\.[^/]*|\d+|[0-9a-f]{12})/(.*))");
  static const RE2 unpacked(R"(.*/(?:vendor_ruby|site_ruby)/(?:\d+\.\d+\.\d+/)?(([^/.]+).*))");
  static const RE2 standard(R"(.*/(?:lib(?:64)?/(?:[^/]+-linux-[^/]+/)?ruby/\d+\.\d+\.[^/]+|usr/share/ruby)/(.*))");
  std::string gem;
  std::string rest;
  if (RE2::FullMatch(file, git_subdirectory, &gem, &rest) || RE2::FullMatch(file, installed, &gem, &rest)) {
    return gem_code(gem, gem + "/" + rest);
  }
  if (RE2::FullMatch(file, unpacked, &rest, &gem)) return gem_code(gem, rest);
  if (RE2::FullMatch(file, standard, &rest)) {
    return Code{.origin = Origin::standard_library, .path = rest, .serves_caller = true};
  }
  return std::nullopt;
}

Code application_code(const std::string& path) {
  static const RE2 vendored(R"(vendor/(?:(?:gems|plugins|engines|cache)/)?([^/]+?)(?:-\d[^/]*|\.rb)?(?:/.*)?)");
  static const RE2 view(R"(.*\.(?:erb|haml|slim|jbuilder|builder|rabl)|app/views/.*)");
  std::string gem;
  if (RE2::FullMatch(path, vendored, &gem)) return gem_code(gem, path);
  return {Origin::application, "", path, RE2::FullMatch(path, view) ? "views" : "application"};
}

class Classifier {
 public:
  explicit Classifier(const Profile& profile) : profile_(profile) {
    // Merged profiles list several roots, all absolute. A comma alone may be part of a name.
    for (const auto part : absl::StrSplit("," + profile.fact("app_root"), ",/"))
      roots_.push_back("/" + std::string(part));
    roots_.erase(roots_.begin());
    for (std::string& root : roots_) {
      if (!root.ends_with('/')) root += '/';
    }
    std::ranges::sort(roots_, std::greater(), &std::string::size);
  }

  Code classify(const Function& function) {
    const std::string_view mapping = profile_.mapping_of(function);
    const std::string_view name = profile_.text(function.name);
    if (mapping == synthetic_mapping) return synthetic_code(name);
    if (mapping == cfunc_mapping) return c_method_code(name);
    if (mapping == kernel_mapping)
      return {.origin = Origin::kernel, .path = std::string(mapping), .serves_caller = true};
    const auto [entry, is_new] = by_file_.try_emplace({function.file, function.mapping});
    if (is_new) entry->second = classify_file(profile_.strings[function.file], mapping == ruby_mapping);
    return entry->second;
  }

 private:
  Code classify_file(const std::string& file, bool is_ruby) const {
    // Only what follows the root can make a library, so a gem's own directory can be the root.
    for (const std::string& root : roots_) {
      if (!file.starts_with(root)) continue;
      return library_code(file.substr(root.size() - 1)).value_or(application_code(file.substr(root.size())));
    }
    if (!is_ruby) return {.origin = Origin::native, .path = file, .serves_caller = true};
    if (file.starts_with("<internal:"))
      return {.origin = Origin::standard_library, .path = file, .serves_caller = true};
    if (auto library = library_code("/" + file)) return *library;
    if (file.empty() || file.starts_with('(')) return {.path = file, .serves_caller = true};
    if (roots_.empty() || !file.starts_with('/')) return application_code(file);
    return {.path = file, .category = "other"};
  }

  const Profile& profile_;
  std::vector<std::string> roots_;  ///< longest first
  std::map<std::pair<StringId, MappingId>, Code> by_file_;
};

}  // namespace

Origins find_origins(const Profile& profile) {
  Classifier classifier(profile);
  Origins origins(profile.functions);
  for_each_row(profile.functions,
               [&](FunctionId id, const Function& function) { origins[id] = classifier.classify(function); });
  return origins;
}

std::string folded_name(std::string_view gem) { return std::string(folded_prefix).append(gem).append(")"); }

}  // namespace rbpf::analysis
