#include "rbpf/ruby/heap.h"

#include <cstring>

long walk_read(const walk_view* view, void* to, uint32_t size, uint64_t address) {
  if (static_cast<const rbpf::os::Memory*>(view->memory)->read(address, to, size)) return 0;
  std::memset(to, 0, size);
  return -1;
}

namespace rbpf::ruby {
namespace {

constexpr uint64_t max_class_variables = 1024;

std::optional<std::string> bytes_of(const walk_span& span, const os::Memory& memory) {
  if (!span.address || span.length >> 24) return std::nullopt;
  std::string text(std::min<uint64_t>(span.length, 4096), '\0');
  if (!memory.read(span.address, text.data(), text.size())) return std::nullopt;
  return text;
}

}  // namespace

uint64_t Heap::word(uint64_t address) {
  uint64_t value = 0;
  saw_fault_ |= !memory_.read(address, &value, sizeof value);
  return value;
}

uint64_t Heap::flags(uint64_t value) {
  if (!walk_is_object(value)) return 0;
  const uint64_t flags = word(value);
  saw_young_ |= !walk_is_old(&view_, flags);
  return flags;
}

bool Heap::is_module(uint64_t value) {
  const uint64_t type = flags(value) & RUBY_TYPE_MASK;
  return type == RUBY_CLASS || type == RUBY_MODULE;
}

bool Heap::is_singleton(uint64_t value) {
  const uint64_t bits = flags(value);
  return (bits & RUBY_TYPE_MASK) == RUBY_CLASS && bits & layout().walk.singleton_flag;
}

std::optional<std::string> Heap::string(uint64_t value) {
  flags(value);
  return bytes_of(walk_span_of(&view_, value, RUBY_STRING), memory_);
}

std::optional<std::string> Heap::id_name(uint64_t id) {
  // The table keeps its names alive, so their age is no matter.
  const uint64_t name = walk_serial_name(&view_, vm_.walk.symbol_table, walk_serial_of(&view_, id));
  return bytes_of(walk_span_of(&view_, name, RUBY_STRING), memory_);
}

bool Heap::id_is(uint64_t id, std::string_view name) {
  if (name == "__classpath__" && vm_.path_id) return id == vm_.path_id;
  if (name == "__attached__" && vm_.attached_id) return id == vm_.attached_id;
  // These names are interned at boot, and are local identifiers. That spares looking up every instance variable's.
  constexpr uint64_t scope_mask = 0xe;
  if (!id || id & scope_mask || id >> 4 > 4096) return false;
  const std::optional<std::string> text = id_name(id);
  saw_fault_ |= !text;
  if (text != name) return false;
  last_id_ = id;
  return true;
}

uint64_t Heap::variable_in_table(uint64_t module, std::string_view name) {
  const uint64_t table = word(word(module + layout().walk.class_extension) + layout().extension_variables);
  if (!table) return 0;
  const uint64_t first = word(table + RUBY_TABLE_FIRST);
  const uint64_t count = std::min(word(table + RUBY_TABLE_END) - first, max_class_variables);
  const uint64_t entries = word(table + RUBY_TABLE_ENTRIES);
  for (uint64_t i = 0; i < count && !saw_fault_; ++i) {
    const uint64_t entry = entries + 24 * (first + i);
    const bool is_deleted = word(entry) == ~uint64_t{0};
    if (!is_deleted && id_is(word(entry + 8), name)) return word(entry + 16);
  }
  return 0;
}

uint64_t Heap::variable_in_shape(uint64_t module, std::string_view name) {
  const uint64_t shapes = word(vm_.walk.vm + vm_.image->vm_shapes);
  uint32_t id = word(module) >> 32;
  for (uint64_t i = 0; i < max_class_variables; ++i) {
    if (id == 0 || id == UINT32_MAX || saw_fault_) return 0;
    const uint64_t shape = shapes + uint64_t{id} * layout().shape_size;
    if (id_is(word(shape + layout().shape_name), name)) {
      const uint64_t values = word(module + layout().walk.class_extension + layout().extension_variables);
      return word(values + 8 * (uint64_t{memory_.get<uint32_t>(shape + layout().shape_next_index)} - 1));
    }
    id = memory_.get<uint32_t>(shape + layout().shape_parent);
  }
  saw_fault_ = true;
  return 0;
}

uint64_t Heap::hidden_variable(uint64_t module, std::string_view name) {
  return layout().class_names == ClassNames::table ? variable_in_table(module, name) : variable_in_shape(module, name);
}

Heap::ClassName Heap::class_name(uint64_t module) {
  uint64_t path = 0;
  bool is_permanent = true;
  if (layout().class_names == ClassNames::fields) {
    const uint64_t extension = module + layout().walk.class_extension;
    const int bit = layout().extension_permanent_bit;
    // Ruby stores the path first, so the bit is read first.
    is_permanent = word(extension + bit / 8) >> bit % 8 & 1;
    path = word(extension + layout().extension_path);
  } else {
    path = hidden_variable(module, "__classpath__");
    if (!path) path = hidden_variable(module, "__tmp_classpath__");
    // Ruby 2.6 gives its very first classes only a Symbol, until someone asks for their name.
    const uint64_t symbol = path ? 0 : hidden_variable(module, "__classid__");
    if ((symbol & 0xff) == RUBY_STATIC_SYMBOL) return {id_name(symbol >> 8).value_or(""), true};
  }
  if (!walk_is_object(path)) return {};
  const std::optional<std::string> text = string(path);
  saw_fault_ |= !text;
  return {text.value_or(""), text && is_permanent && !text->starts_with('#')};
}

uint64_t Heap::attached(uint64_t singleton) {
  if (layout().class_names != ClassNames::fields) return hidden_variable(singleton, "__attached__");
  return word(singleton + layout().walk.class_extension + layout().extension_attached);
}

}  // namespace rbpf::ruby
