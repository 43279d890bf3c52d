// Whose a process is, told from /proc and the container runtimes' files, with no API.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "rbpf/base/duration.h"
#include "rbpf/targets/scope.h"

namespace rbpf::targets {

/// What is known of a process, to name it by. What is not known is empty.
struct Traits {
  std::string otel_service_name;
  std::string command;  ///< only ever matched, since it may hold secrets
  std::string directory;
  std::string cgroup;
  std::string unit;
  std::string container_id;
  std::string container;
  std::string pod;
  std::string pod_uid;
  std::string kubernetes_namespace;
  bool is_fork = false;
};

/// May block on the process's memory.
Traits observe(pid_t pid);

/// Fills in the container's, the pod's and the namespace's names, from the files of kubelet or Docker below `var`.
void name_container(Traits& traits, const std::string& var = "/var");

struct Identity {
  bool is_final() const { return review_at == Clock::time_point::max(); }

  std::map<std::string, std::string> labels;
  std::string ruby_version;
  bool is_selected = true;
  bool is_fork = false;
  bool is_complete = false;  ///< false if the process went while it was observed
  Clock::time_point review_at = Clock::time_point::max();
};

Identity identify(const Traits& traits, const Scope& scope);

}  // namespace rbpf::targets
