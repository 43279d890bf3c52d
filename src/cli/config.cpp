#include "config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include <algorithm>

#include "rbpf/base/error.h"
#include "rbpf/os/process.h"

namespace rbpf::cli {
namespace {

constexpr size_t max_size = 1 << 20;

std::string text_of(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0 || S_ISDIR(status.st_mode)) {
    throw os_error(fmt::format("cannot read '{}'", path), file ? EISDIR : errno, "give --config a TOML file");
  }
  const std::string text = os::read_text(file, max_size + 1);
  if (text.size() > max_size) throw UsageError(fmt::format("'{}' is larger than 1 MiB", path), "give a TOML file");
  if (text.find('\0') != std::string::npos) {
    throw UsageError(fmt::format("'{}' is UTF-16, or no text", path), "save it as UTF-8");
  }
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}}) + '\n';
}

/// Shows only the key, since the value may be a secret.
std::string fault_in(re2::StringPiece statement) {
  if (RE2::PartialMatch(statement, R"(^[^\n"']*\x{A0})")) return "this has a no-break space";
  std::string key;
  if (!RE2::PartialMatch(statement, R"(^[ \t]*([\w.-]+)[ \t]*=)", &key)) return "this is not KEY = VALUE";
  return fmt::format("the value of '{}' cannot be read", key);
}

std::string long_name(const Option& option) { return option.names.substr(option.names.find("--") + 2); }

}  // namespace

// CLI11 takes whatever it cannot parse for a flag or a bare value, and a # inside quotes for a comment. Its versions
// differ over backslashes in double quotes.
std::string read_config(const std::string& path) {
  const std::string value = R"((?:"[^"\\\n]*"|'[^'\n]*'|[!$%&(-+\--Z^_a-z~]+))";
  const std::string gap = R"((?:\s|#[^\n]*\n)*)";
  const std::string array = fmt::format(R"(\[{1}(?:{0}{1}(?:,{1}{0}{1})*,?{1})?\])", value, gap);
  const RE2 statement(
      fmt::format(R"([ \t]*(?:(\[[\w.-]+\])|([\w.-]+)[ \t]*=[ \t]*(?:({})|({})))?[ \t]*(?:#[^\n]*)?\n)", value, array));
  const RE2 item(fmt::format(R"(\[?{1},?{1}({0}))", value, gap));

  const std::string text = text_of(path);
  std::string plain;
  for (re2::StringPiece rest(text); !rest.empty();) {
    std::string section, key, single;
    re2::StringPiece list;
    if (!RE2::Consume(&rest, statement, &section, &key, &single, &list)) {
      throw UsageError(
          fmt::format("'{}', line {}: {}", path, std::count(text.data(), rest.data(), '\n') + 1, fault_in(rest)),
          R"(write UTF-8 such as key = "text" or key = ["a", "b"], with a backslash only in 'single quotes')");
    }
    if (!section.empty()) plain += section + '\n';
    if (!single.empty()) plain += fmt::format("{} = {}\n", key, single);
    // CLI11 joins the values of a key that is repeated.
    for (std::string one; RE2::Consume(&list, item, &one);) plain += fmt::format("{} = {}\n", key, one);
  }
  return plain;
}

void apply_config(const std::string& path, const std::vector<Setting>& settings, const Command& command,
                  const std::set<std::string>& given) {
  std::set<std::string> seen;
  for (const auto& [full_key, values] : settings) {
    const std::string key(absl::StripPrefix(full_key, command.name + '.'));
    const auto refuse = [&](std::string_view fault, std::string_view remedy) {
      return UsageError(fmt::format("'{}': '{}' {}", path, key, fault), remedy);
    };
    const auto option = std::ranges::find(command.options, key, long_name);
    if (option == command.options.end() || key == "config") {
      throw refuse("is no setting",
                   fmt::format("keys are the long options of rbpf {} --help, such as max-age", command.name));
    }
    auto* const* list = std::get_if<std::vector<std::string>*>(&option->target);
    auto* const* flag = std::get_if<bool*>(&option->target);
    if (!list && (values.size() != 1 || !seen.insert(key).second)) throw refuse("takes one value", "keep one");
    if (flag && values[0] != "true" && values[0] != "false") throw refuse("is a switch", "give true or false");
    if (given.contains(key)) continue;
    if (list) {
      (*list)->insert((*list)->end(), values.begin(), values.end());
    } else if (flag) {
      **flag = values[0] == "true";
    } else {
      *std::get<std::optional<std::string>*>(option->target) = values[0];
    }
  }
}

}  // namespace rbpf::cli
