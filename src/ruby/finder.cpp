#include "rbpf/ruby/finder.h"

#include <fmt/core.h>

namespace rbpf::ruby {
namespace {

constexpr size_t max_binaries = 1024;
constexpr int max_candidates = 16;

}  // namespace

bool may_be_ruby(const os::CodeMapping& mapping) {
  if (!mapping.is_file()) return false;
  return mapping.is_main_program || mapping.path.find("ruby", mapping.path.rfind('/')) != std::string::npos;
}

Error not_ruby(pid_t pid) {
  return {fmt::format("process {} ({}) is not Ruby, and no Ruby runs below it", os::live_process_of(pid),
                      os::status_field(pid, "Name")),
          "find the right pid with `pgrep -a ruby`"};
}

Finder::Binary Finder::examine(Fd file) {
  const std::optional<os::FileIdentity> identity = os::identity_of(file);
  if (!identity) return {};
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = binaries_.find(*identity); known != binaries_.end()) return known->second;
  }
  // Unlocked, since the file may be on a file system that never answers.
  Binary binary;
  try {
    const std::optional<os::ElfFile> elf = os::ElfFile::open(std::move(file));
    if (std::optional<Image> image = elf ? Image::read(*elf, custom_layout_) : std::nullopt) {
      binary = {std::make_shared<const Image>(std::move(*image)), elf->segments()};
    }
  } catch (const Unsupported& refusal) {
    binary.refusal = refusal;
  }
  const std::scoped_lock lock(mutex_);
  if (binaries_.size() == max_binaries) binaries_.clear();
  return binaries_[*identity] = binary;
}

Finder::Result Finder::find(pid_t pid) {
  int candidates = 0;
  for (const os::CodeMapping& mapping : os::code_mappings_of(pid)) {
    if (!may_be_ruby(mapping) || ++candidates > max_candidates) continue;
    const Binary binary = examine(os::open_mapped_file(pid, mapping));
    if (binary.refusal) throw Unsupported(*binary.refusal);
    const auto bias = os::ElfFile::load_bias(binary.segments, mapping.start, mapping.end, mapping.offset);
    if (!binary.image || !bias) continue;
    std::optional<Vm> vm = Vm::find(binary.image, *bias, os::ProcessMemory(pid));
    if (vm) vm->code = mapping;
    return vm ? Result(std::move(*vm)) : Booting{binary.image};
  }
  return NotRuby{};
}

}  // namespace rbpf::ruby
