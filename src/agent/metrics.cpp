#include "rbpf/agent/metrics.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/core.h>

namespace rbpf::agent {
namespace {

struct Family {
  const char* name;  ///< a counter's ends in _total
  const char* help;
  const char* session_stat = nullptr;
};

constexpr Family families[] = {
    {"rbpf_build_info", "Always 1, with the version as a label."},
    {"rbpf_processes", "Ruby processes being profiled.", "live_processes"},
    {"rbpf_found_processes_total", "Ruby processes found.", "processes"},
    {"rbpf_unsupported_processes_total", "Ruby processes that cannot be profiled.", "refused_processes"},
    {"rbpf_unfollowed_processes_total", "Processes passed over since too many were followed.", "unfollowed_processes"},
    {"rbpf_samples_total", "Samples taken.", "samples"},
    {"rbpf_lost_samples_total", "Samples that the agent was too slow to receive.", "lost_samples"},
    {"rbpf_frames_total", "Frames in all samples.", "frames"},
    {"rbpf_unresolved_frames_total", "Frames that could not be named.", "unresolved_frames"},
    {"rbpf_truncated_stacks_total", "Stacks deeper than --max-depth.", "truncated_stacks"},
    {"rbpf_native_unwinds_total", "Machine stacks looked at, with --native.", "native_unwinds"},
    {"rbpf_failed_native_unwinds_total", "Those that did not reach a Ruby frame.", "failed_native_unwinds"},
    {"rbpf_methods_read_total", "Methods read from processes.", "methods_read"},
    {"rbpf_wakeups_total", "Times that the sampling thread woke.", "wakeups"},
    {"rbpf_windows_written_total", "Windows written to the directory."},
    {"rbpf_windows_dropped_total", "Windows lost since the directory was too slow or full."},
    {"rbpf_windows_deleted_total", "Windows deleted for --max-age or --max-size."},
    {"rbpf_written_bytes_total", "Bytes of the windows written."},
    {"rbpf_write_failures_total", "Attempts to write a window that failed."},
    {"rbpf_stored_bytes", "Disk space that the windows take."},
    {"rbpf_export_windows_total", "Windows that are done with: delivered, refused, expired, deleted or unreadable."},
    {"rbpf_export_pending_windows", "Windows waiting to be pushed."},
    {"rbpf_export_retries_total", "Requests that failed and will be made again."},
    {"rbpf_export_bytes_total", "Bytes of the requests that were accepted."},
    {"rbpf_label_overflows_total", "Label values replaced by (other) for --max-label-values."},
    {"process_cpu_seconds_total", "CPU time of the agent, without its BPF programs."},
    {"process_resident_memory_bytes", "Resident memory of the agent, without its BPF maps."},
};

void append_label(std::string* text, const Labels::value_type& label) {
  *text += fmt::format("{}=\"{}\"", label.first,
                       absl::StrReplaceAll(label.second, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
}

}  // namespace

void Metrics::add(const std::string& name, const Labels& labels, double amount) {
  const std::scoped_lock lock(mutex_);
  values_[name][labels] += amount;
}

void Metrics::set(const std::string& name, const Labels& labels, double value) {
  const std::scoped_lock lock(mutex_);
  values_[name][labels] = value;
}

void Metrics::set_session(const std::string& mode, const std::map<std::string, int64_t>& stats) {
  for (const Family& family : families) {
    const auto stat = family.session_stat ? stats.find(family.session_stat) : stats.end();
    if (stat != stats.end()) set(family.name, {{"mode", mode}}, static_cast<double>(stat->second));
  }
}

std::string Metrics::text() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const Family& family : families) {
    const auto series = values_.find(family.name);
    if (series == values_.end()) continue;
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", family.name, family.help,
                        series->first.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : series->second) {
      const std::string selector = labels.empty() ? "" : '{' + absl::StrJoin(labels, ",", append_label) + '}';
      text += fmt::format("{}{} {}\n", family.name, selector, value);
    }
  }
  return text;
}

}  // namespace rbpf::agent
