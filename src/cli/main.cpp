#include <CLI/CLI.hpp>
#include <csignal>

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
  for (const Command& command : commands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.summary)->footer(command.examples);
    for (const Option& option : command.options) add_option(parser, option);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    throw UsageError(error.what(), "see rbpf " + (chosen.empty() ? "" : chosen[0]->get_name() + " ") + "--help");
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
