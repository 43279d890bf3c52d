#include "rbpf/os/environment.h"

#include <algorithm>

#include "rbpf/os/elf_file.h"
#include "rbpf/os/memory.h"
#include "rbpf/os/process.h"

namespace rbpf::os {
namespace {

constexpr size_t max_variables = 4096;
constexpr size_t max_value = 1024;

bool is_c_library(const CodeMapping& mapping) {
  const std::string_view name = std::string_view(mapping.path).substr(mapping.path.rfind('/') + 1);
  return name.starts_with("libc.so") || name.starts_with("libc-2.") || name.starts_with("ld-musl-");
}

/// 0 if it is not found.
uint64_t address_of_environ(pid_t pid) {
  const std::vector<CodeMapping> mappings = code_mappings_of(pid);
  // A program that uses the variable holds the copy that counts.
  for (const auto mapping :
       {std::ranges::find_if(mappings, &CodeMapping::is_main_program), std::ranges::find_if(mappings, is_c_library)}) {
    const auto file = mapping == mappings.end() ? std::nullopt : ElfFile::open(open_mapped_file(pid, *mapping));
    if (!file) continue;
    const auto symbol = file->exported("environ");
    const auto bias = ElfFile::load_bias(file->segments(), mapping->start, mapping->end, mapping->offset);
    if (symbol && bias) return *bias + *symbol;
  }
  return 0;
}

std::string initial_variable(pid_t pid, std::string_view name) {
  const std::string prefix = std::string(name) + '=';
  for (const std::string& entry : environment_of(pid)) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size(), max_value);
  }
  return {};
}

}  // namespace

std::string current_variable(pid_t pid, std::string_view name) {
  const ProcessMemory process(pid);
  const CachedMemory memory(process);
  const uint64_t entries = memory.get(address_of_environ(pid));
  // The program is static, or its C library has yet to start.
  if (!entries) return initial_variable(pid, name);
  const std::string prefix = std::string(name) + '=';
  std::string start = prefix;
  for (size_t i = 0; i < max_variables; ++i) {
    uint64_t entry = memory.get(entries + 8 * i);
    if (!entry) break;
    if (!memory.read(entry, start.data(), start.size()) || start != prefix) continue;
    std::string value;
    for (entry += prefix.size(); value.size() < max_value && memory.get<char>(entry); ++entry) {
      value += memory.get<char>(entry);
    }
    return value;
  }
  return {};
}

}  // namespace rbpf::os
