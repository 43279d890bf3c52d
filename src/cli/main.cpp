#include <CLI/CLI.hpp>
#include <csignal>

#include "command.h"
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

int run(int argc, char** argv) {
  const std::vector<Command> commands = {
      record_command(),
      top_command(),
      report_command(),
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
    if (app.got_subcommand(command.name)) return command.run();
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
