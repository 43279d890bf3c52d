#include "rbpf/targets/identity.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <filesystem>

#include "rbpf/base/error.h"
#include "rbpf/os/cgroup.h"
#include "rbpf/os/environment.h"
#include "rbpf/os/process.h"

namespace rbpf::targets {
namespace {

const std::map<std::string, std::string Traits::*>& traits_by_name() {
  static const std::map<std::string, std::string Traits::*> members = {
      {"cgroup", &Traits::cgroup},
      {"command", &Traits::command},
      {"container", &Traits::container},
      {"directory", &Traits::directory},
      {"namespace", &Traits::kubernetes_namespace},
      {"pod", &Traits::pod},
      {"unit", &Traits::unit},
  };
  return members;
}

std::string process_text(pid_t pid, std::string_view name) {
  return os::read_text(os::open_process_file(pid, name, O_RDONLY), 1 << 16);
}

bool has_not_run_exec(const std::string& stat) {
  constexpr uint32_t forked_without_exec = 0x40;
  // The program's name comes first, and may hold anything.
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  uint32_t flags = 0;
  return fields.size() > 6 && absl::SimpleAtoi(fields[6], &flags) && flags & forked_without_exec;
}

/// "shop" for /srv/shop, and for Capistrano's /srv/shop/releases/20270102, which changes with each deployment.
std::string application_in(const std::string& directory) {
  static const RE2 application(R"(.*?/([^/]+?)(?:/current|/releases/[^/]+)?(?: \(deleted\))?)", RE2::Latin1);
  std::string name;
  RE2::FullMatch(directory, application, &name);
  return name;
}

std::string service_name(const Traits& traits, const std::vector<ServiceRule>& rules) {
  for (const ServiceRule& rule : rules) {
    const std::string& value = traits.*traits_by_name().at(rule.trait);
    std::string name;
    if (!value.empty() && RE2::Extract(value, *rule.expression, rule.name, &name) && !name.empty()) return name;
  }
  for (const std::string& name :
       {traits.otel_service_name, traits.container, traits.unit, application_in(traits.directory)}) {
    if (!name.empty()) return name;
  }
  return "ruby";
}

}  // namespace

Expression parse_expression(const std::string& text) {
  auto expression = std::make_shared<const RE2>(text, RE2::Quiet);
  if (expression->ok()) return expression;
  throw UsageError(fmt::format("'{}' is not a regular expression: {}", text, expression->error()), "use RE2's syntax");
}

ServiceRule ServiceRule::parse(const std::string& text) {
  static const RE2 form("([a-z]+):(.+)=([^=]+)");
  ServiceRule rule;
  std::string expression;
  if (!RE2::FullMatch(text, form, &rule.trait, &expression, &rule.name) || !traits_by_name().contains(rule.trait)) {
    throw UsageError(fmt::format("'{}' is not TRAIT:RE=NAME", text),
                     "start it with cgroup, command, container, directory, namespace, pod or unit");
  }
  rule.expression = parse_expression(expression);
  if (std::string problem; !rule.expression->CheckRewriteString(rule.name, &problem)) {
    throw UsageError(fmt::format("'{}' is not a usable name: {}", rule.name, problem), "write a group as \\1");
  }
  if (rule.trait == "command" && rule.name.find('\\') != std::string::npos) {
    throw UsageError(fmt::format("'{}' would copy part of a command line, which may hold secrets", text),
                     "give a fixed name");
  }
  return rule;
}

Traits observe(pid_t pid) {
  Traits traits;
  try {
    os::Placement placement = os::parse_cgroups(process_text(pid, "cgroup"));
    traits = {.cgroup = std::move(placement.path),
              .unit = std::move(placement.unit),
              .container_id = std::move(placement.container_id),
              .pod_uid = std::move(placement.pod_uid),
              .is_fork = has_not_run_exec(process_text(pid, "stat"))};
    name_container(traits);
    traits.command = process_text(pid, "cmdline");
    std::ranges::replace(traits.command, '\0', ' ');
    traits.command.erase(traits.command.find_last_not_of(' ') + 1);
    traits.otel_service_name = os::current_variable(pid, "OTEL_SERVICE_NAME");
  } catch (const Error&) {
    // Whatever forbids these reads also forbids profiling, which is reported.
  }
  // Last, since it is empty once the process has gone.
  traits.directory = os::working_directory_of(pid);
  return traits;
}

void name_container(Traits& traits, const std::string& var) {
  if (traits.container_id.empty()) return;
  // kubelet cuts a link's name at 255 bytes, and with it the id.
  static const RE2 log_link(R"(([^_]+)_([^_]+)_(.+)-([0-9a-f]{12,64})\.log)");
  std::error_code error;
  for (std::filesystem::directory_iterator link(var + "/log/containers", error); !error && link != end(link);
       link.increment(error)) {
    const std::string name = link->path().filename();
    std::string pod, space, container, id;
    if (name.find(traits.container_id.substr(0, 12)) != std::string::npos &&
        RE2::FullMatch(name, log_link, &pod, &space, &container, &id) && traits.container_id.starts_with(id)) {
      std::tie(traits.pod, traits.kubernetes_namespace, traits.container) = std::tie(pod, space, container);
      return;
    }
  }
  static const RE2 docker_name(R"re("Name":"/([\w.-]+)")re");
  const std::string config = fmt::format("{}/lib/docker/containers/{}/config.v2.json", var, traits.container_id);
  RE2::PartialMatch(os::read_text(config.c_str()), docker_name, &traits.container);
}

Identity identify(const Traits& traits, const Scope& scope) {
  const std::string service = service_name(traits, scope.rules);
  const auto names_it = [&](const Expression& expression) { return RE2::FullMatch(service, *expression); };
  Identity identity{.labels = {{"service_name", service},
                               {"container_id", traits.container_id},
                               {"container", traits.container},
                               {"pod", traits.pod},
                               {"pod_uid", traits.pod_uid},
                               {"namespace", traits.kubernetes_namespace}},
                    .is_selected = (scope.included.empty() || std::ranges::any_of(scope.included, names_it)) &&
                                   std::ranges::none_of(scope.excluded, names_it),
                    .is_fork = traits.is_fork,
                    .is_complete = !traits.directory.empty()};
  std::erase_if(identity.labels, [](const auto& label) { return label.second.empty(); });
  identity.labels.insert(scope.labels.begin(), scope.labels.end());
  return identity;
}

}  // namespace rbpf::targets
