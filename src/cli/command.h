// How a command describes itself. Only main.cpp sees CLI11, which takes long to compile.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace rbpf::cli {

struct Option {
  /// "-o,--output", or a bare word for positional arguments.
  std::string names;
  /// What the help shows for the value: "FILE".
  std::string value_name;
  std::string help;
  /// A flag, a value, or a value that may be repeated. The command checks and converts the text.
  std::variant<bool*, std::optional<std::string>*, std::vector<std::string>*> target;
};

struct Command {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<Option> options;
  /// Owns what the options point to. Returns the exit status.
  std::function<int()> run;
};

Command record_command();
Command top_command();
Command snapshot_command();
Command report_command();
Command agent_command();
Command doctor_command();

}  // namespace rbpf::cli
