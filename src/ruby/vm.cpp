#include "rbpf/ruby/vm.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "rbpf/base/error.h"
#include "rbpf/ruby/heap.h"
#include "rbpf/ruby/method.h"
#include "rbpf/ruby/threads.h"
#include "rbpf/walk/gc.h"

namespace rbpf::ruby {
namespace {

void place_in_dtv(walk_vm& walk, const Image& image, uint64_t module_and_offset, const os::Memory& memory) {
  walk.ec_place = WALK_EC_DYNAMIC_TLS;
  walk.dtv_pointer = image.machine == EM_X86_64 ? 8 : image.uses_glibc ? 0 : -8;
  walk.dtv_slot = memory.get(module_and_offset) * (image.uses_glibc ? 16 : 8);
  walk.ec_offset += memory.get(module_and_offset + 8);
}

void place_context(walk_vm& walk, const Image& image, uint64_t load_bias, const os::Memory& memory) {
  const uint64_t address = load_bias + image.context.address;
  walk.ec_place = WALK_EC_STATIC_TLS;
  walk.ec_offset = image.context.offset;
  switch (image.context.model) {
    case ContextVariable::global:
      walk.ec_place = WALK_EC_GLOBAL;
      walk.ec_offset = address;
      break;
    case ContextVariable::fixed_offset:
      break;
    case ContextVariable::loaded_offset:
      walk.ec_offset += memory.get(address);
      break;
    case ContextVariable::module:
      place_in_dtv(walk, image, address, memory);
      break;
    case ContextVariable::descriptor: {
      // Its argument is an offset if the block is static, and otherwise a pointer.
      const uint64_t argument = memory.get(address + 8);
      constexpr uint64_t largest_offset = 1 << 20;
      if (argument + largest_offset > 2 * largest_offset) return place_in_dtv(walk, image, argument, memory);
      walk.ec_offset += argument;
    }
  }
}

/// The table is never exported. It is a count and, two words on, an Array that gives operators their names.
uint64_t find_symbol_table(Vm vm, uint64_t load_bias, const os::Memory& memory) {
  uint64_t budget = 4 << 20;
  int tries = 256;
  for (const Image::Range& range : vm.image->data) {
    const uint64_t start = (load_bias + range.start) & ~uint64_t{7};
    std::vector<uint64_t> words(std::min(range.end - range.start, budget) / 8);
    budget -= words.size() * 8;
    if (!memory.read(start, words.data(), words.size() * 8)) continue;
    for (size_t i = 0; i + 2 < words.size() && tries > 0; ++i) {
      if (words[i] < 1000 || words[i] >> 28 || !(words[i + 1] >> 20) || !(words[i + 2] >> 20)) continue;
      --tries;
      vm.walk.symbol_table = start + 8 * i;
      Heap heap(vm, memory);
      if (heap.id_name('*') == "*" && heap.id_name('+') == "+") return vm.walk.symbol_table;
    }
  }
  return 0;
}

/// Whether a VM is at `address`: its main thread leads back to it, and that thread's context to the thread.
bool is_vm(uint64_t address, const Layout& layout, const os::Memory& memory) {
  const uint64_t thread = memory.get(address + layout.vm_main_thread);
  return thread && memory.get(thread + layout.walk.thread_vm) == address &&
         memory.get(memory.get(thread + layout.walk.thread_ec) + layout.walk.ec_thread) == thread;
}

/// The VM and its main thread are among the first things that Ruby allocates, so they lie near each other.
uint64_t search_for_vm(const Layout& layout, const os::Memory& memory, std::span<const Image::Range> ranges) {
  uint64_t budget = 256 << 20;
  int tries = 1 << 16;
  for (const Image::Range& range : ranges) {
    std::vector<uint64_t> words(std::min({range.end - range.start, uint64_t{2} << 20, budget}) / 8);
    budget -= words.size() * 8;
    if (!memory.read(range.start, words.data(), words.size() * 8)) continue;
    for (size_t i = 0; i < words.size() && tries > 0; ++i) {
      const uint64_t candidate = range.start + 8 * i - layout.vm_main_thread;
      const uint64_t back = (words[i] + layout.walk.thread_vm - range.start) / 8;
      if (back >= words.size() || words[back] != candidate) continue;
      --tries;
      if (is_vm(candidate, layout, memory)) return candidate;
    }
  }
  return 0;
}

/// Tests a layout against what holds in every running Ruby.
class Examination {
 public:
  Examination(const Vm& vm, const os::Memory& memory)
      : vm_(vm), layout_(vm.layout().walk), memory_(memory), heap_(vm, memory) {}

  /// The part that disagrees, if one does.
  std::optional<std::string_view> fault(uint64_t complex_class) {
    if (!vm_.walk.symbol_table) return "symbol table";
    if (!has_sound_collector()) return "garbage collector";
    const uint64_t thread = main_thread(vm_, memory_);
    if (!is_sound_thread(thread)) return "threads";
    if (heap_.class_name(complex_class).text != "Complex" || heap_.attached(word(complex_class + 8)) != complex_class) {
      return "classes";
    }
    if (!has_sound_frames(thread)) return "control frames";
    return std::nullopt;
  }

 private:
  uint64_t word(uint64_t address) const { return memory_.get(address); }

  bool has_sound_collector() const {
    const walk_gc gc = walk_read_gc(&heap_.view(), vm_.walk.objspace);
    return gc.adds_up && gc.compactions <= gc.cycles && gc.cycles >> 40 == 0;
  }

  bool is_sound_thread(uint64_t thread) {
    const uint64_t ec = word(thread + layout_.thread_ec);
    const uint64_t fiber = word(ec + layout_.ec_fiber);
    const uint64_t resumer = word(fiber + layout_.fiber_prev);
    const uint64_t name = word(thread + layout_.thread_name);
    const bool is_nil = name == 4 || name == 8;
    return word(thread + layout_.thread_vm) == vm_.walk.vm && word(ec + layout_.ec_thread) == thread &&
           ec - fiber < 512 && (!resumer || word(resumer + (ec - fiber) + layout_.ec_thread) == thread) &&
           (is_nil || heap_.string(name));
  }

  /// Looks at the outermost frames, which mostly hold still.
  bool has_sound_frames(uint64_t thread) {
    const uint64_t ec = word(thread + layout_.thread_ec);
    const uint64_t start = word(ec + layout_.ec_stack);
    const uint64_t end = start + 8 * word(ec + layout_.ec_stack_size);
    const uint64_t leaf = word(ec + layout_.ec_cfp);
    if (leaf < start || leaf >= end || (end - leaf) % layout_.frame_size != 0) return false;
    const uint64_t depth = (end - leaf) / layout_.frame_size;
    if ((word(word(end - layout_.frame_size + layout_.frame_ep)) & RUBY_FRAME_KIND_MASK) != RUBY_DUMMY_FRAME)
      return false;
    // Any one frame may change while it is read, so each kind needs only one that is sound.
    std::map<uint64_t, bool> is_sound;
    // A process that was stopped or dumped may have its innermost frame half written for good.
    const bool is_running = (word(thread + layout_.thread_status) & RUBY_THREAD_STATUS_MASK) == RUBY_THREAD_RUNNABLE;
    for (uint64_t i = 2; i <= std::min<uint64_t>(is_running && depth > 2 ? depth - 1 : depth, 16); ++i) {
      const uint64_t frame = end - i * layout_.frame_size;
      const uint64_t kind = word(word(frame + layout_.frame_ep)) & RUBY_FRAME_KIND_MASK;
      is_sound[kind] = is_sound[kind] || is_sound_frame(frame, kind, i == depth);
    }
    return std::ranges::all_of(is_sound, [](const auto& kind) { return kind.second; });
  }

  bool is_sound_frame(uint64_t frame, uint64_t kind, bool is_leaf) {
    const uint64_t slot = word(word(frame + layout_.frame_ep) - 16);
    if (kind == RUBY_C_FRAME) return describe(heap_, 0, slot, NameStyle::backtrace).has_value();
    const uint64_t pc = word(frame + layout_.frame_pc);
    if (!pc || kind == RUBY_C_BLOCK_FRAME || kind == RUBY_DUMMY_FRAME) return kind & 1;

    const uint64_t iseq = word(frame + layout_.frame_iseq);
    const uint64_t entry = kind == RUBY_METHOD_FRAME && heap_.is_internal(slot, RUBY_METHOD_ENTRY) ? slot : 0;
    const std::optional<Method> method = describe(heap_, iseq, entry, NameStyle::backtrace);
    // A label lies on either side of the path, and is a String too.
    if (!method || method->name.ends_with(method->file) || method->lines.empty()) return false;
    if (!is_leaf && !method->lines.covers(pc)) return false;
    if (!entry) return kind != RUBY_METHOD_FRAME || heap_.is_internal(slot, RUBY_SPECIAL_VARIABLES);
    // Named as a C method is, by its ID, it must have the same name.
    const std::optional<Method> by_id = describe(heap_, 0, entry, NameStyle::backtrace);
    return word(word(entry + layout_.entry_definition) + layout_.definition_iseq) == iseq && by_id &&
           by_id->name == method->name;
  }

  const Vm& vm_;
  const walk_layout& layout_;
  const os::Memory& memory_;
  Heap heap_;
};

}  // namespace

std::optional<Vm> Vm::find(std::shared_ptr<const Image> image, uint64_t load_bias, const os::Memory& memory) {
  Vm vm{.image = std::move(image), .load_bias = load_bias};
  const uint64_t complex_class = memory.get(load_bias + vm.image->last_core_class);
  vm.walk.vm = memory.get(load_bias + vm.image->vm_pointer);
  if (!complex_class || !vm.walk.vm) return std::nullopt;
  vm.walk.objspace = memory.get(vm.walk.vm + vm.image->vm_objspace);
  vm.walk.zjit_entry = vm.image->zjit_entry ? load_bias + vm.image->zjit_entry : 0;
  place_context(vm.walk, *vm.image, load_bias, memory);

  // The target runs meanwhile, so a single look may catch it changing.
  std::optional<std::string_view> fault;
  for (int attempt = 0; attempt < 8; ++attempt) {
    if (!vm.walk.symbol_table) vm.walk.symbol_table = find_symbol_table(vm, load_bias, memory);
    const os::CachedMemory snapshot(memory);
    fault = Examination(vm, snapshot).fault(complex_class);
    if (fault) continue;
    Heap heap(vm, memory);
    heap.class_name(complex_class);
    vm.path_id = heap.last_id();
    heap.attached(memory.get(complex_class + 8));
    vm.attached_id = heap.last_id();
    locate_threads(vm, memory);
    return vm;
  }
  throw Error(fmt::format("the layout for Ruby {} does not fit the {} of this Ruby {}", vm.layout().version, *fault,
                          vm.image->version),
              "make one from its headers with scripts/generate-layout and pass it with --layout");
}

std::optional<Vm> Vm::salvage(std::shared_ptr<const Image> image, std::optional<uint64_t> load_bias,
                              const os::Memory& memory, std::span<const Image::Range> ranges) {
  Vm vm{std::move(image)};
  vm.walk.vm = load_bias ? memory.get(*load_bias + vm.image->vm_pointer) : 0;
  if (!is_vm(vm.walk.vm, vm.layout(), memory)) vm.walk.vm = search_for_vm(vm.layout(), memory, ranges);
  if (!vm.walk.vm) return std::nullopt;
  vm.walk.objspace = memory.get(vm.walk.vm + vm.image->vm_objspace);
  // ZJIT may have been on, and the VM's first word is as good as any that is set.
  vm.walk.zjit_entry = vm.image->zjit_entry ? vm.walk.vm : 0;
  if (load_bias) vm.walk.symbol_table = find_symbol_table(vm, *load_bias, memory);
  locate_threads(vm, memory);
  return vm;
}

}  // namespace rbpf::ruby
