#include "app_root.h"

namespace rbpf::session {
namespace {

bool is_installed(std::string_view file) {
  for (const std::string_view part : {"/gems/", "/lib/ruby/", "/usr/bin/", "/usr/local/bin/"}) {
    if (file.find(part) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace

std::optional<std::string> find_app_root(const profile::Profile& profile, std::string_view working_directory) {
  const std::string prefix = std::string(working_directory) + '/';
  std::optional<std::string> rails_root;
  std::optional<std::string> script_directory;
  bool runs_code_here = false;
  for (const profile::Function& function : profile.functions) {
    const std::string_view file = profile.text(function.file);
    if (!file.starts_with('/') || is_installed(file)) continue;
    runs_code_here |= working_directory.size() > 1 && file.starts_with(prefix);
    // The shortest, since engines and plugins have the same directories further down.
    for (const std::string_view part : {"/app/controllers/", "/app/models/", "/app/jobs/", "/config/environment.rb"}) {
      const size_t end = file.rfind(part);
      if (end != std::string_view::npos && end > 0 && (!rails_root || end < rails_root->size())) {
        rails_root = file.substr(0, end);
      }
    }
    if (!script_directory && profile.text(function.name) == "<main>") {
      std::string_view directory = file.substr(0, file.rfind('/'));
      if (directory.ends_with("/bin") || directory.ends_with("/exe")) directory.remove_suffix(4);
      if (!directory.empty()) script_directory = directory;
    }
  }
  if (runs_code_here && !(rails_root && rails_root->starts_with(prefix))) return std::string(working_directory);
  return rails_root ? rails_root : script_directory;
}

}  // namespace rbpf::session
