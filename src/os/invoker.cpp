#include "invoker.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <unistd.h>

#include <climits>
#include <map>

#include "rbpf/os/process.h"

namespace rbpf::os {
namespace {

using Variables = std::map<std::string, std::string>;

Variables variables_of(pid_t pid) {
  Variables variables;
  for (const std::string& entry : environment_of(pid)) variables.insert(absl::StrSplit(entry, absl::MaxSplits('=', 1)));
  return variables;
}

pid_t parent_of(pid_t pid) {
  pid_t parent = 0;
  return absl::SimpleAtoi(status_field(pid, "PPid"), &parent) ? parent : 0;
}

/// sudo's own process still has the environment that it scrubs for its command. 0 if it is not an ancestor.
pid_t find_sudo() {
  pid_t pid = getppid();
  while (pid != 0 && !status_field(pid, "Name").starts_with("sudo")) pid = parent_of(pid);
  return pid;
}

std::vector<gid_t> groups_of(const passwd& user, gid_t primary) {
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  getgrouplist(user.pw_name, primary, groups.data(), &count);
  groups.resize(count);
  return groups;
}

}  // namespace

std::optional<Invoker> find_invoker() {
  const std::optional<Owner> owner = sudo_user();
  if (!owner) return std::nullopt;
#ifdef RBPF_STATIC
  // Any other service is a plug-in for the machine's own C library, and loading it here can crash.
  for (const char* database : {"passwd", "group", "initgroups"}) __nss_configure_lookup(database, "files");
#endif
  const passwd* user = getpwuid(owner->uid);
  Invoker invoker{*owner, user ? groups_of(*user, owner->gid) : std::vector{owner->gid}, {}};

  // What was set on sudo's command line stands, but not what sudo itself set for root.
  Variables variables = variables_of(getpid());
  std::erase_if(variables, [](const auto& variable) { return variable.first.starts_with("SUDO_"); });
  for (const char* name : {"HOME", "LOGNAME", "MAIL", "USER"}) variables.erase(name);
  if (const pid_t sudo = find_sudo()) {
    for (const char* name : {"PATH", "SHELL"}) variables.erase(name);
    variables.merge(variables_of(sudo));
  }
  if (user) variables.merge(Variables{{"HOME", user->pw_dir}, {"LOGNAME", user->pw_name}, {"USER", user->pw_name}});
  for (const auto& [name, value] : variables)
    invoker.environment.push_back(std::string(name).append("=").append(value));
  return invoker;
}

}  // namespace rbpf::os
