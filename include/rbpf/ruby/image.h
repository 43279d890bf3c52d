#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbpf/base/error.h"
#include "rbpf/os/elf_file.h"
#include "rbpf/ruby/layout.h"

namespace rbpf::ruby {

/// This binary can never be profiled, whatever its process does next.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// How a build reaches the running thread's execution context.
struct ContextVariable {
  enum Model {
    global,         ///< `address` is the variable's
    fixed_offset,   ///< it is `offset` from the thread pointer
    loaded_offset,  ///< `address` holds its distance from the thread pointer
    module,         ///< `address` holds a TLS module's number and an offset in its block
    descriptor,     ///< `address` is a TLS descriptor, which leads to either of the last two
  };
  Model model = global;
  uint64_t address = 0;
  int64_t offset = 0;
};

/// What one libruby or ruby executable says of itself, shared by all that run it. Addresses are link-time ones.
struct Image {
  /// Empty if the file is no CRuby. Throws Unsupported. `custom` is used for its version.
  static std::optional<Image> read(const os::ElfFile& file, const std::optional<Layout>& custom);

  std::string version;  ///< "3.4.8"
  Layout layout;        ///< with the offsets that drift filled in
  uint16_t machine = 0;
  bool uses_glibc = true;
  int mutex_size = 40;

  uint64_t vm_pointer = 0;
  uint64_t last_core_class = 0;  ///< rb_cComplex, which is set when the VM has nearly booted
  uint64_t zjit_entry = 0;
  ContextVariable context;
  int vm_objspace = 0;
  int vm_shapes = 0;

  struct Range {
    uint64_t start, end;
  };
  std::vector<Range> data;  ///< initialized variables, among which is the symbol table
};

}  // namespace rbpf::ruby
