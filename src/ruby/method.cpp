#include "rbpf/ruby/method.h"

#include <fmt/core.h>

#include <array>

#include "rbpf/walk/gc.h"
#include "rbpf/walk/witness.h"

namespace rbpf::ruby {
namespace {

std::string backtrace_prefix(Heap& heap, uint64_t owner) {
  const bool is_singleton = heap.is_singleton(owner);
  const uint64_t module = is_singleton ? heap.attached(owner) : owner;
  if (!heap.is_module(module)) return "";
  const Heap::ClassName name = heap.class_name(module);
  return name.is_permanent ? name.text + (is_singleton ? '.' : '#') : "";
}

/// The class that `Object#class` gives for the object of this singleton class.
uint64_t real_class_of(Heap& heap, uint64_t singleton) {
  uint64_t klass = singleton;
  for (int i = 0; i < 256 && (heap.is_singleton(klass) || !heap.is_module(klass)); ++i) {
    klass = heap.memory().get(klass + heap.layout().walk.class_super);
  }
  return klass;
}

std::string class_path(Heap& heap, uint64_t module) {
  if (std::string name = heap.class_name(module).text; !name.empty()) return name;
  if ((heap.flags(module) & RUBY_TYPE_MASK) == RUBY_CLASS) return "#<Class>";
  const std::string kind = heap.class_name(heap.memory().get(module + 8)).text;
  return fmt::format("#<{}>", kind.empty() ? "Module" : kind);
}

std::string stackprof_prefix(Heap& heap, uint64_t klass) {
  if ((heap.flags(klass) & RUBY_TYPE_MASK) == RUBY_INCLUDED_MODULE) {
    return class_path(heap, heap.memory().get(klass + 8)) + '#';
  }
  if (!heap.is_singleton(klass)) return heap.is_module(klass) ? class_path(heap, klass) + '#' : "";
  const uint64_t object = heap.attached(klass);
  if (heap.is_module(object)) return class_path(heap, object) + '.';
  return fmt::format("#<{}>.", class_path(heap, real_class_of(heap, klass)));
}

/// Rescue and ensure clauses and evaluated code have the label of the code around them.
std::optional<std::string> label_of(Heap& heap, uint64_t iseq) {
  const walk_layout& layout = heap.layout().walk;
  for (int nesting = 0; nesting < 256 && heap.is_internal(iseq, RUBY_ISEQ); ++nesting) {
    const uint64_t body = heap.memory().get(iseq + layout.iseq_body);
    const auto type = heap.memory().get<uint32_t>(body + layout.body_type);
    iseq = type >= RUBY_ISEQ_RESCUE && type <= RUBY_ISEQ_EVAL ? heap.memory().get(body + layout.body_parent) : 0;
    if (!iseq) return heap.string(heap.memory().get(body + layout.body_label));
  }
  return std::nullopt;
}

std::optional<std::string> name_of(Heap& heap, uint64_t iseq, uint64_t entry, NameStyle style) {
  const os::Memory& memory = heap.memory();
  const walk_layout& layout = heap.layout().walk;
  if (!entry) return label_of(heap, iseq);
  const uint64_t owner = memory.get(entry + layout.entry_owner);
  if (!heap.is_internal(entry, RUBY_METHOD_ENTRY) || !heap.is_module(owner)) return std::nullopt;
  const uint64_t definition = memory.get(entry + layout.entry_definition);
  const std::string prefix = style == NameStyle::backtrace
                                 ? backtrace_prefix(heap, owner)
                                 : stackprof_prefix(heap, memory.get(entry + heap.layout().entry_defined_class));
  std::optional<std::string> label;
  if (!iseq) {
    label = heap.id_name(memory.get(definition + layout.definition_id));
  } else if (style == NameStyle::backtrace) {
    label = label_of(heap, iseq);
    return label ? backtrace_name(*label, prefix) : label;
  } else if ((memory.get(definition) & RUBY_DEFINITION_TYPE_MASK) == RUBY_DEFINITION_ISEQ) {
    label = label_of(heap, memory.get(definition + layout.definition_iseq));
  } else {
    return label_of(heap, iseq);
  }
  return label ? prefix + *label : label;
}

/// What one look at the target gave, and what may cast doubt on it.
struct Reading {
  std::optional<Method> method;
  bool saw_young;
};

Reading read_if_witnessed(const Vm& vm, const os::Memory& memory, const Sighting& sighting, NameStyle style) {
  const os::CachedMemory snapshot(memory);
  Heap heap(vm, snapshot);
  const walk_frame& frame = sighting.frame;
  std::array<uint64_t, 16> copy{};
  const uint64_t hash = walk_witness_of(&heap.view(), frame.iseq, frame.entry, copy.data()).hash;
  if (walk_sign(hash, sighting.process) != frame.witness) return {};
  std::optional<Method> method = describe(heap, frame.iseq, frame.entry, style);
  return {std::move(method), heap.saw_young()};
}

}  // namespace

std::optional<Method> describe(Heap& heap, uint64_t iseq, uint64_t entry, NameStyle style) {
  std::optional<std::string> name = name_of(heap, iseq, entry, style);
  if (!name || heap.saw_fault()) return std::nullopt;
  const os::Memory& memory = heap.memory();
  const Layout& layout = heap.layout();
  if (!iseq) {
    // It lies in a union with a Ruby method's iseq.
    const uint64_t function =
        memory.get(memory.get(entry + layout.walk.entry_definition) + layout.walk.definition_iseq);
    return Method{.name = stable_name(*name), .file = "<cfunc>", .is_c = true, .c_function = function};
  }

  const uint64_t body = memory.get(iseq + layout.walk.iseq_body);
  const uint64_t path = memory.get(body + layout.walk.body_path);
  heap.flags(path);
  std::optional<std::string> file = heap.string(walk_path_string(&heap.view(), path));
  if (!file) return std::nullopt;
  const auto type = memory.get<uint32_t>(body + layout.walk.body_type);
  const auto first_line = memory.get<int32_t>(body + layout.walk.body_first_line);
  const auto local_count = memory.get<uint32_t>(body + layout.body_local_count);
  return Method{.name = stable_name(*name),
                .file = std::move(*file),
                .first_line = layout.first_line_is_fixnum ? first_line >> 1 : first_line,
                .continues_caller = type == RUBY_ISEQ_RESCUE || type == RUBY_ISEQ_ENSURE,
                .local_count = type == RUBY_ISEQ_METHOD ? std::optional(local_count) : std::nullopt,
                .lines = LineTable(layout, memory, body)};
}

std::optional<Method> recognize(const Vm& vm, const os::Memory& memory, const Sighting& sighting, NameStyle style) {
  if (!sighting.gc_epoch) return read_if_witnessed(vm, memory, sighting, style).method;
  const Heap live(vm, memory);
  const walk_gc gc_before = walk_read_gc(&live.view(), vm.walk.objspace);
  uint64_t epoch_before = walk_epoch(&gc_before, walk_phase(&gc_before));
  for (int attempt = 0; attempt < 3; ++attempt) {
    Reading reading = read_if_witnessed(vm, memory, sighting, style);
    if (!reading.method) return std::nullopt;
    const walk_gc gc = walk_read_gc(&live.view(), vm.walk.objspace);
    const uint64_t epoch = walk_epoch(&gc, walk_phase(&gc));
    if (walk_phase(&gc) == WALK_MOVING) return std::nullopt;
    // No collection since the sample: all that the frame led to is still there.
    if (epoch == sighting.gc_epoch) return std::move(reading.method);
    if (std::exchange(epoch_before, epoch) != epoch) continue;

    // The witness says that the frame's own objects are there. While a sweep is under way they may be garbage that
    // it has yet to reach, whose class or path it has already reused, but then for an object that is young.
    const bool is_sweeping = (gc.flags & RUBY_GC_MODE_MASK) == RUBY_GC_SWEEPING;
    const bool may_have_moved = gc.compactions != *sighting.gc_epoch >> WALK_EPOCH_COMPACTIONS_SHIFT;
    if (is_sweeping && (reading.saw_young || may_have_moved)) return std::nullopt;
    return std::move(reading.method);
  }
  return std::nullopt;
}

std::optional<std::string> recognize(const Vm& vm, const os::Memory& memory, walk_class seen, uint64_t process) {
  const os::CachedMemory snapshot(memory);
  Heap heap(vm, snapshot);
  if (!heap.is_module(seen.address) || walk_class_witness(&heap.view(), seen.address, process) != seen.witness)
    return {};
  const std::string name = stable_name(class_path(heap, seen.address));
  // The name was read after the witness, and the class may have been freed in between.
  const Heap live(vm, memory);
  const bool is_still_there = walk_class_witness(&live.view(), seen.address, process) == seen.witness;
  return is_still_there && !heap.saw_fault() ? std::optional(name) : std::nullopt;
}

}  // namespace rbpf::ruby
