#include "rbpf/agent/agent.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <re2/re2.h>
#include <sys/utsname.h>

#include "capture.h"
#include "rbpf/base/error.h"
#include "rbpf/base/text.h"
#include "rbpf/os/cgroup.h"

namespace rbpf::cli {

namespace {

using namespace std::chrono_literals;
using Text = std::optional<std::string>;
using Texts = std::vector<std::string>;

constexpr double default_rate = 49;
// With rbpf's own, that stays within Pyroscope's 30 labels a series.
constexpr size_t max_static_labels = 12;

struct ServerArguments {
  Text url, token_file, basic_auth_file, tenant, ca_file, max_age;
};

struct Arguments {
  CaptureArguments capture;
  Text config, window, directory, max_age, max_size, listen, max_label_values, proxy, push_timeout;
  Texts cgroups, services, excluded_services, service_rules, labels;
  ServerArguments pyroscope, otlp;
  bool cleartext_credentials = false;
};

/// Converts a value, and names its option in any error, since it may have come from the config file.
template <typename Convert>
auto parse(std::string_view option, const std::string& text, Convert convert) {
  try {
    return convert(text);
  } catch (const Error& error) {
    const std::string line = error.prefixed(fmt::format("--{}", option)).what();
    throw UsageError(line.substr(0, line.rfind("; ")), line.substr(line.rfind("; ") + 2));
  }
}

template <typename Convert>
auto parse_each(std::string_view option, const Texts& texts, Convert convert) {
  std::vector<decltype(convert(texts[0]))> values;
  values.reserve(texts.size());
  for (const std::string& text : texts) values.push_back(parse(option, text, convert));
  return values;
}

void require(bool holds, std::string_view option, std::string_view cause, std::string_view remedy) {
  if (!holds) throw UsageError(fmt::format("--{}: {}", option, cause), remedy);
}

agent::Labels parse_labels(const Texts& texts) {
  agent::Labels labels;
  for (const std::string& text : texts) {
    std::string name, value;
    require(RE2::FullMatch(text, R"(([A-Za-z]\w{0,99})=(.{1,250}))", &name, &value), "label",
            fmt::format("'{}' is not NAME=VALUE", text), "use letters, digits and _ for a name, and a short value");
    require(!RE2::FullMatch(name,
                            "service_name|role|ruby_version|container(_id)?|pod(_uid)?|namespace|pid|tid|thread|"
                            "timestamp_ns|endpoint|job|state|exception|syscall"),
            "label", fmt::format("rbpf sets '{}' itself", name), "choose another name, or use --service-rule");
    require(labels.emplace(name, printable(value)).second, "label", fmt::format("'{}' is given twice", name),
            "keep one");
  }
  require(labels.size() <= max_static_labels, "label", "there are too many",
          fmt::format("give at most {}", max_static_labels));
  utsname system{};
  uname(&system);
  labels.emplace("host", printable(system.nodename));
  return labels;
}

void add_destination(agent::Protocol protocol, const ServerArguments& server, const Arguments& arguments,
                     agent::Settings& settings) {
  agent::Destination destination{protocol,      server.url.value_or(""), server.token_file, server.basic_auth_file,
                                 server.tenant, server.ca_file,          arguments.proxy};
  const std::string name = destination.name();
  const bool has_credentials = server.token_file || server.basic_auth_file;
  require(server.url || !(has_credentials || server.tenant || server.ca_file || server.max_age), name,
          "its other options are given, but it is not", "give the server's URL");
  if (!server.url) return;
  // The URL is not shown, in case it does hold a password.
  require(RE2::FullMatch(destination.url, R"(https?://([\w.-]+|\[[[:xdigit:]:.]+\])(:\d{1,5})?(/[^\s?#]*)?)"), name,
          "this is not a usable URL", "give http(s)://HOST[:PORT][/PATH], and put credentials in a file");
  require(!server.token_file || !server.basic_auth_file, name + "-token-file",
          fmt::format("--{}-basic-auth-file is given too", name), "keep one");
  require(!server.tenant || RE2::FullMatch(*server.tenant, "[!-~]{1,150}"), name + "-tenant",
          "this is not a usable tenant", "give up to 150 ASCII characters, with no space");
  const bool is_private = destination.url.starts_with("https:") || (destination.is_loopback() && !arguments.proxy);
  require(!has_credentials || is_private || arguments.cleartext_credentials, name,
          "the credentials would cross the network unencrypted", "use https, or add --cleartext-credentials");
  // Pyroscope refuses what is an hour old, by its own clock.
  if (protocol == agent::Protocol::pyroscope) destination.max_age = 59min;
  if (server.max_age) destination.max_age = parse(name + "-max-age", *server.max_age, parse_duration);
  if (arguments.push_timeout) destination.timeout = parse("push-timeout", *arguments.push_timeout, parse_duration);
  settings.destinations.push_back(std::move(destination));
}

agent::Settings parse_settings(const Arguments& arguments) {
  agent::Settings settings{.labels = parse_labels(arguments.labels)};
  if (arguments.window) settings.window = parse("window", *arguments.window, parse_duration);
  require(settings.window >= 100ms && settings.window <= 10min, "window",
          fmt::format("{} is not a usable length", format_duration(settings.window)), "give from 100ms to 10m");
  settings.directory = arguments.directory.value_or(settings.directory);
  require(!settings.directory.empty(), "dir", "it is empty", "give a directory");
  if (arguments.max_age) settings.retention.max_age = parse("max-age", *arguments.max_age, parse_duration);
  require(settings.retention.max_age >= 2 * settings.window, "max-age", "windows would be deleted as they are written",
          "give at least twice --window");
  if (arguments.max_size) settings.retention.max_bytes = parse("max-size", *arguments.max_size, agent::parse_size);
  if (arguments.listen) settings.listen = parse("listen", *arguments.listen, agent::ListenAddress::parse);
  if (const Text& count = arguments.max_label_values) {
    require(absl::SimpleAtoi(*count, &settings.max_label_values) && settings.max_label_values > 0, "max-label-values",
            fmt::format("'{}' is not a usable number", *count), "give a positive whole number");
  }
  require(!arguments.proxy || RE2::FullMatch(*arguments.proxy, R"((https?|socks5h?)://\S+)"), "proxy",
          "this is not a usable URL", "give http://HOST:PORT, or the same with https, socks5 or socks5h");
  add_destination(agent::Protocol::pyroscope, arguments.pyroscope, arguments, settings);
  add_destination(agent::Protocol::otlp, arguments.otlp, arguments, settings);
  return settings;
}

int run(const Arguments& arguments) {
  const agent::Settings settings = parse_settings(arguments);
  require(!arguments.capture.no_subprocesses, "no-subprocesses", "the agent finds each process by itself",
          "choose with --cgroup, --service or --exclude-service");
  require(arguments.cgroups.size() <= targets::Scope::max_cgroups, "cgroup", "there are too many",
          fmt::format("give at most {}, or their parent", targets::Scope::max_cgroups));
  const targets::Scope scope{parse_each("cgroup", arguments.cgroups, os::find_cgroup),
                             parse_each("service-rule", arguments.service_rules, targets::ServiceRule::parse),
                             parse_each("service", arguments.services, targets::parse_expression),
                             parse_each("exclude-service", arguments.excluded_services, targets::parse_expression),
                             settings.labels};
  std::map<std::string, session::Options> modes;
  CaptureArguments capture = arguments.capture;
  const Texts names = absl::StrSplit(arguments.capture.mode_or_default(), ',');
  for (const std::string& mode : names) {
    capture.mode = mode;
    const bool is_beside_syscalls = mode != "syscalls" && std::ranges::count(names, "syscalls") > 0;
    capture.syscalls = is_beside_syscalls ? Texts{} : arguments.capture.syscalls;
    (modes[mode] = capture.parse(default_rate)).scope = scope;
  }
  const std::optional<OutputFile> stats_file = capture.stats_file();
  const session::Stats stats = agent::run(settings, modes);
  if (stats_file) write_stats(*stats_file, stats);
  return 0;
}

void add_server_options(Command& command, const std::string& name, const std::string& help, ServerArguments& server) {
  const std::string flag = "--" + name;
  command.options.insert(
      command.options.end(),
      {
          {flag, "URL", help, &server.url},
          {flag + "-token-file", "FILE", "Its bearer token", &server.token_file},
          {flag + "-basic-auth-file", "FILE", "Its USER:PASSWORD", &server.basic_auth_file},
          {flag + "-tenant", "NAME", "Its X-Scope-OrgID header", &server.tenant},
          {flag + "-ca-file", "FILE", "The certificates to trust for it, in place of the system's", &server.ca_file},
          {flag + "-max-age", "DURATION", "The oldest window that it accepts", &server.max_age},
      });
}

}  // namespace

Command agent_command() {
  const auto arguments = std::make_shared<Arguments>();
  Arguments& a = *arguments;
  Command command{
      "agent",
      "Profile every Ruby on this host, all day, into a directory and to servers",
      "Examples:\n"
      "  sudo rbpf agent                            at 49 Hz, into /var/lib/rbpf\n"
      "  sudo rbpf report /var/lib/rbpf --since 15m --where service_name=shop\n"
      "  sudo rbpf agent -m cpu,wall --pyroscope http://pyroscope:4040 --label env=production\n"
      "  sudo rbpf agent --cgroup /system.slice/puma.service --listen 9464",
      {
          {"--config", "FILE", "A TOML file whose keys are these long options; the command line overrides it",
           &a.config},
          {"--cgroup", "PATH", "Look only in this cgroup and below it", &a.cgroups},
          {"--service", "RE", "Profile only the services whose whole name matches", &a.services},
          {"--exclude-service", "RE", "Leave out the services whose whole name matches", &a.excluded_services},
          {"--service-rule", "TRAIT:RE=NAME",
           "Name a service by its cgroup, command, container, directory, namespace, pod or unit", &a.service_rules},
          {"--label", "NAME=VALUE", "Give every sample this label", &a.labels},
          {"--window", "DURATION", "The time that each file covers (default 10s)", &a.window},
          {"--dir", "DIR", "Where the files go (default /var/lib/rbpf)", &a.directory},
          {"--max-age", "DURATION", "Delete files older than this (default 24h)", &a.max_age},
          {"--max-size", "SIZE", "Delete the oldest files beyond this (default 1GiB)", &a.max_size},
          {"--listen", "[HOST:]PORT", "Serve /debug/pprof/profile, /metrics and /healthz; a bare port is on loopback",
           &a.listen},
          {"--max-label-values", "N", "Export further values of a label as (other) (default 200)", &a.max_label_values},
          {"--proxy", "URL", "Push through this proxy, in place of the environment's", &a.proxy},
          {"--push-timeout", "DURATION", "The longest that a request may take (default 30s)", &a.push_timeout},
          {"--cleartext-credentials", "", "Allow credentials over plain HTTP to another host",
           &a.cleartext_credentials},
      },
      [arguments] { return run(*arguments); },
  };
  add_server_options(command, "pyroscope", "Push to this Grafana Pyroscope", a.pyroscope);
  add_server_options(command, "otlp", "Push to this OTLP/HTTP receiver", a.otlp);
  for (Option& option : a.capture.options()) command.options.push_back(std::move(option));
  return command;
}

}  // namespace rbpf::cli
