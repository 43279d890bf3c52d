// A small Ruby 3.4 process, built by hand in a buffer that a test can corrupt.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <vector>

#include "rbpf/ruby/vm.h"
#include "rbpf/walk/cruby.h"

namespace rbpf::ruby {

class FakeRuby : public os::Memory {
 public:
  static constexpr uint64_t base = 0x7f00'0000'0000;

  struct Code {
    uint64_t iseq, entry, bytecode;
  };

  FakeRuby() {
    auto image = std::make_shared<Image>();
    image->layout = *std::ranges::find(built_in_layouts(), "3.4", &Layout::version);
    walk_layout& derived = image->layout.walk;
    derived.thread_status = 64, derived.thread_name = 72, derived.fiber_prev = 8;
    derived.gc_flags = 0, derived.gc_major_count = 16, derived.gc_count = 64;
    vm.image = std::move(image);
    vm.walk.vm = allocate(64);
    vm.walk.objspace = allocate(128);

    const uint64_t thread = allocate(128);
    const uint64_t fiber = allocate(256);
    ec = fiber + 80;
    put(thread + at().thread_vm, vm.walk.vm);
    put(ec + at().ec_thread, thread);
    put(ec + at().ec_fiber, fiber);
    constexpr uint64_t stack_words = 1024;
    sp_ = allocate(8 * stack_words);
    put(ec + at().ec_stack, sp_);
    put(ec + at().ec_stack_size, stack_words);
    put(ec + at().ec_cfp, sp_ + 8 * stack_words);
    push(RUBY_DUMMY_FRAME | RUBY_ENV_LOCAL, {}, 0);
  }

  bool read(uint64_t address, void* to, size_t size) const override {
    ++reads;
    bytes_read += size;
    if (address - base > bytes.size() || size > bytes.size() - (address - base)) return false;
    std::copy_n(bytes.data() + (address - base), size, static_cast<char*>(to));
    return true;
  }

  const walk_layout& at() const { return vm.layout().walk; }

  /// Memory comes in whole pages, as it does in a process.
  uint64_t allocate(size_t size) {
    const uint64_t address = base + used;
    used += (size + 7) / 8 * 8;
    bytes.resize((used + 4095) / 4096 * 4096);
    return address;
  }

  template <typename T = uint64_t>
  void put(uint64_t address, std::type_identity_t<T> value) {
    std::memcpy(&bytes[address - base], &value, sizeof value);
  }

  uint64_t object(uint64_t flags, size_t size) {
    const uint64_t address = allocate(size);
    put(address, flags | at().old_flags);
    return address;
  }

  uint64_t string(std::string_view text) {
    const uint64_t address = object(RUBY_STRING, 40 + text.size());
    put(address + 16, text.size());
    text.copy(&bytes[address + 24 - base], text.size());
    return address;
  }

  uint64_t named_class(std::string_view name) {
    const uint64_t address = object(RUBY_CLASS, 160);
    const uint64_t extension = address + at().class_extension;
    const int bit = vm.layout().extension_permanent_bit;
    put(extension + vm.layout().extension_path, string(name));
    put<uint8_t>(extension + bit / 8, 1 << bit % 8);
    return address;
  }

  /// `lines` gives the line of each word of bytecode.
  Code iseq(std::string_view label, uint32_t type, const std::vector<int32_t>& lines) {
    const Code code{object(RUBY_ISEQ, 40), 0, allocate(8 * lines.size())};
    const uint64_t body = allocate(256);
    put(code.iseq + at().iseq_body, body);
    put<uint32_t>(body + at().body_type, type);
    put<uint32_t>(body + at().body_size, lines.size());
    put(body + at().body_bytecode, code.bytecode);
    put(body + at().body_path, string("app.rb"));
    put(body + at().body_label, string(label));
    put_lines(body, lines);
    return code;
  }

  Code method(uint64_t owner, std::string_view label, const std::vector<int32_t>& lines = {1, 2, 3}) {
    Code code = iseq(label, 1, lines);
    const uint64_t definition = allocate(48);
    put(definition + at().definition_iseq, code.iseq);
    put(definition + at().definition_serial, ++serial_);
    code.entry = object(RUBY_METHOD_ENTRY, 40);
    put(code.entry + at().entry_definition, definition);
    put(code.entry + at().entry_owner, owner);
    return code;
  }

  /// Returns the new frame's ep.
  uint64_t push(uint64_t flags, const Code& code, uint64_t parent_ep) {
    put(sp_, code.entry), put(sp_ + 8, parent_ep), put(sp_ + 16, flags);
    sp_ += 24;
    const uint64_t frame = get(ec + at().ec_cfp) - at().frame_size;
    put(frame + at().frame_pc, code.bytecode + 16);
    put(frame + at().frame_sp, sp_);
    put(frame + at().frame_iseq, code.iseq);
    put(frame + at().frame_ep, sp_ - 8);
    put(ec + at().ec_cfp, frame);
    return sp_ - 8;
  }

  uint64_t call(const Code& code) { return push(RUBY_METHOD_FRAME | RUBY_ENV_LOCAL, code, 0); }

  void pop() {
    sp_ -= 24;
    put(ec + at().ec_cfp, get(ec + at().ec_cfp) + at().frame_size);
  }

  /// Runs a collection up to the given mode.
  void collect(bool is_major, uint64_t mode = 0) {
    const uint64_t objspace = vm.walk.objspace;
    put(objspace + at().gc_count, get(objspace + at().gc_count) + 1);
    const uint64_t counter = objspace + at().gc_major_count - (is_major ? 0 : 8);
    put(counter, get(counter) + 1);
    put(objspace + at().gc_flags, mode);
  }

  Vm vm;
  uint64_t ec = 0;
  std::vector<char> bytes;
  size_t used = 0;
  mutable size_t reads = 0, bytes_read = 0;

 private:
  /// Writes the index by counting bits one at a time, which shares no arithmetic with the code that reads it.
  void put_lines(uint64_t body, const std::vector<int32_t>& lines) {
    const uint64_t entries = allocate(lines.size() * vm.layout().line_entry_size);
    const uint64_t index = allocate(48 + 80 * (lines.size() / 512 + 1));
    uint64_t count = 0;
    for (size_t position = 0; position < lines.size(); ++position) {
      const size_t bit = position - 54;
      const uint64_t block = index + 48 + bit / 512 * 80;
      if (position >= 54 && bit % 512 == 0) put(block, count);
      if (position >= 54 && bit % 512 != 0 && bit % 64 == 0) {
        put(block + 8, get(block + 8) | (count - get(block)) << (bit % 512 / 64 - 1) * 9);
      }
      const bool starts_entry = position == 0 || lines[position] != lines[position - 1];
      if (starts_entry) put<int32_t>(entries + count++ * vm.layout().line_entry_size, lines[position]);
      const uint64_t word = position < 54 ? index + position / 9 * 8 : block + 16 + bit % 512 / 64 * 8;
      put(word, get(word) | (position < 54 ? count << position % 9 * 7 : uint64_t{starts_entry} << bit % 64));
    }
    put(body + vm.layout().body_lines, entries);
    put<uint32_t>(body + vm.layout().body_line_count, count);
    put(body + vm.layout().body_line_index, index);
  }

  uint64_t sp_ = 0;
  uint64_t serial_ = 0;
};

}  // namespace rbpf::ruby
