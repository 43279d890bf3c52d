#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "capture.h"
#include "command.h"
#include "config.h"
#include "rbpf/base/error.h"
#include "rbpf/base/log.h"

namespace rbpf::cli {
namespace {

void add_option(CLI::App& app, const Option& option) {
  if (const auto* flag = std::get_if<bool*>(&option.target)) {
    app.add_flag(option.names, **flag, option.help);
  } else if (const auto* value = std::get_if<std::optional<std::string>*>(&option.target)) {
    app.add_option(option.names, **value, option.help)->type_name(option.value_name);
  } else {
    app.add_option(option.names, *std::get<std::vector<std::string>*>(option.target), option.help)
        ->type_name(option.value_name)
        ->allow_extra_args(!option.names.starts_with('-'));
  }
}

/// CLI11 itself reads a config file only for the top command, and passes over what it does not know.
void configure(const Command& command, const CLI::App& parser) {
  const CLI::Option* file = parser.get_option_no_throw("--config");
  if (!file || file->empty()) return;
  const std::string path = file->results().back();
  std::istringstream text(read_config(path));
  std::vector<Setting> settings;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().comment('\0')->from_config(text)) {
    // These mark where a section starts and ends.
    if (item.name != "++" && item.name != "--") settings.push_back({item.fullname(), item.inputs});
  }
  std::set<std::string> given;
  for (const CLI::Option* option : parser.parse_order()) given.insert(option->get_single_name());
  apply_config(path, settings, command, given);
}

std::string see_help(const CLI::App& app) {
  const auto chosen = app.get_subcommands();
  return fmt::format("see rbpf {}--help", chosen.empty() ? "" : chosen[0]->get_name() + " ");
}

/// For the first word that nothing took.
UsageError stray_word(const CLI::App& app) {
  const std::string word = app.remaining(true).at(0);
  if (app.get_subcommands().empty()) {
    const auto name = [](std::string* out, const CLI::App* command) { *out += command->get_name(); };
    return {fmt::format("there is no command '{}'", word),
            "start with one of " + absl::StrJoin(app.get_subcommands({}), ", ", name)};
  }
  const CLI::App& parser = *app.get_subcommands()[0];
  if (parser.get_option_no_throw("--pid") && is_number(word)) return bare_pid(word);
  const CLI::Option* program = parser.get_option_no_throw("command");
  return {fmt::format(fmt::runtime(word.starts_with('-') ? "there is no option '{}'" : "'{}' follows no option"), word),
          program && !program->empty() ? "if it is the command's, put -- before the command" : see_help(app)};
}

int run(int argc, char** argv) {
  const std::vector<Command> commands = {
      record_command(), top_command(), snapshot_command(), report_command(),
#ifdef RBPF_HAS_AGENT
      agent_command(),
#endif
      doctor_command(),
  };

  CLI::App app("See what a Ruby process is doing, with no gem and no restart.", "rbpf");
  app.set_version_flag("-V,--version", "rbpf " RBPF_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Start with `sudo rbpf record -p PID`. `rbpf SUBCOMMAND --help` has options and examples.");
  for (const Command& command : commands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.summary)->footer(command.examples);
    for (const Option& option : command.options) add_option(parser, option);
  }
  // CLI11 takes them last first.
  std::vector<std::string> words(std::reverse_iterator(argv + argc), std::reverse_iterator(argv + std::min(argc, 1)));
  if (!words.empty() && words.back() == "help") {
    words.pop_back();
    words.insert(words.begin(), "--help");
  }
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError&) {
    throw stray_word(app);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what(), see_help(app));
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    configure(command, *app.get_subcommand(command.name));
    return command.run();
  }
  std::cerr << app.help();
  return 2;
}

}  // namespace
}  // namespace rbpf::cli

int main(int argc, char** argv) {
  try {
    return rbpf::cli::run(argc, argv);
  } catch (const rbpf::UsageError& error) {
    rbpf::log::error(error.what());
    return 2;
  } catch (const std::exception& error) {
    rbpf::log::error(error.what());
    return 1;
  }
}
