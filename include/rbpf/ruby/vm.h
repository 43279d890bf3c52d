#pragma once

#include <memory>
#include <optional>
#include <span>

#include "rbpf/os/memory.h"
#include "rbpf/os/process.h"
#include "rbpf/ruby/image.h"

namespace rbpf::ruby {

/// Where things are in one running CRuby. A fork's is the same as its parent's.
struct Vm {
  /// Empty until Ruby has booted. Throws unless the layout agrees with what is in memory.
  static std::optional<Vm> find(std::shared_ptr<const Image> image, uint64_t load_bias, const os::Memory& memory);
  /// For a core dump that lacks what find() checks, or the variables that it starts from: searches `ranges` for the VM.
  static std::optional<Vm> salvage(std::shared_ptr<const Image> image, std::optional<uint64_t> load_bias,
                                   const os::Memory& memory, std::span<const Image::Range> ranges);

  const Layout& layout() const { return image->layout; }

  std::shared_ptr<const Image> image;
  os::CodeMapping code;  ///< of the image; empty unless the process is live
  uint64_t load_bias = 0;
  walk_vm walk{};
  /// The IDs of the hidden variables that name most classes, where they have been looked up already.
  uint64_t path_id = 0, attached_id = 0;
  /// Offsets in a Ractor (on Ruby 2, in the VM): of its threads' list, and of its node in the VM's list. 0 if unknown.
  uint16_t thread_list = 0, ractor_node = 0;
};

}  // namespace rbpf::ruby
