// Continuous profiling: samplers close windows, the store keeps them, and exporters deliver what the store has.
#pragma once

#include "rbpf/agent/settings.h"
#include "rbpf/session/session.h"

namespace rbpf::agent {

/// Runs one session for each of `modes` until a signal stops it. Returns the sessions' counters, added up.
session::Stats run(const Settings& settings, const std::map<std::string, session::Options>& modes);

}  // namespace rbpf::agent
