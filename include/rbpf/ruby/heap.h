#pragma once

#include <optional>
#include <string>

#include "rbpf/ruby/vm.h"
#include "rbpf/walk/objects.h"

namespace rbpf::ruby {

/// Reads a VM's objects for one short job. Whatever is not what it should be gives an empty answer.
class Heap {
 public:
  Heap(const Vm& vm, const os::Memory& memory) : vm_(vm), memory_(memory), view_{vm.layout().walk, &memory} {}

  const Layout& layout() const { return vm_.layout(); }
  const os::Memory& memory() const { return memory_; }
  const walk_view& view() const { return view_; }

  /// An object's first word. 0 for other values.
  uint64_t flags(uint64_t value);
  bool is_internal(uint64_t value, uint64_t kind) { return (flags(value) & RUBY_INTERNAL_MASK) == kind; }
  bool is_module(uint64_t value);
  bool is_singleton(uint64_t value);

  /// Cut at 4 KiB, the longest that a path can be.
  std::optional<std::string> string(uint64_t value);
  std::optional<std::string> id_name(uint64_t id);

  struct ClassName {
    std::string text;  ///< empty for an anonymous class
    bool is_permanent = false;
  };
  ClassName class_name(uint64_t module);
  /// The object of a singleton class.
  uint64_t attached(uint64_t singleton);

  /// The ID of the hidden variable that the last of those two answers came from, if it was looked up.
  uint64_t last_id() const { return last_id_; }

  /// Whether an object was met that may have been allocated since the last collection.
  bool saw_young() const { return saw_young_; }
  /// Whether an answer about a class was empty for want of memory or sense, and not because it has no name.
  bool saw_fault() const { return saw_fault_; }

 private:
  uint64_t word(uint64_t address);
  uint64_t hidden_variable(uint64_t module, std::string_view name);
  uint64_t variable_in_table(uint64_t module, std::string_view name);
  uint64_t variable_in_shape(uint64_t module, std::string_view name);
  bool id_is(uint64_t id, std::string_view name);

  const Vm& vm_;
  const os::Memory& memory_;
  walk_view view_;
  uint64_t last_id_ = 0;
  bool saw_young_ = false;
  bool saw_fault_ = false;
};

}  // namespace rbpf::ruby
