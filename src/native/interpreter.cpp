// Distributions strip libruby, so the interpreter is told by its shape. The linker keeps a source file's functions
// together, and vm.c includes all of the interpreter. Its largest function runs the instructions, and only vm_exec
// calls that.
#include <algorithm>
#include <cstring>

#include "rbpf/native/binary.h"

namespace rbpf::native {
namespace {

constexpr uint32_t max_code_size = 4 << 20;
constexpr int max_backtrace_functions = 120;

/// Exported from all over vm.c, by every version.
constexpr std::array landmarks = {"rb_f_notimplement", "rb_error_arity",    "rb_method_boundp",
                                  "rb_funcallv",       "rb_yield",          "rb_backref_get",
                                  "rb_iseq_eval_main", "rb_ruby_debug_ptr", "rb_obj_respond_to"};

/// From other source files.
constexpr std::array strangers = {"rb_ary_push", "rb_gc_mark",    "rb_str_new",
                                  "onig_search", "rb_parser_new", "st_lookup"};

/// From the end of the exported function before a span to the start of the next that is not the interpreter's.
Range between_exports(const os::ElfFile& file, Range span) {
  Range around{0, UINT32_MAX};
  const os::ElfFile::SymbolTable table = file.symbol_table(SHT_DYNSYM);
  for (const Elf64_Sym& symbol : table.symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_name >= table.names.size()) continue;
    const uint64_t end = symbol.st_value + symbol.st_size;
    if (end <= span.start) around.start = std::max<uint64_t>(around.start, end);
    const std::string_view name = std::string_view(table.names).substr(symbol.st_name);
    if (symbol.st_value >= span.end && !name.starts_with("rb_vm_") && !name.starts_with("ruby_")) {
      around.end = std::min<uint64_t>(around.end, symbol.st_value);
    }
  }
  return around;
}

/// GCC puts a file's static functions before its exported ones, so those behind the landmarks are of the next file,
/// vm_backtrace.c. Clang puts them last, and then there are many more.
std::optional<Range> code_of(const os::ElfFile& file, const std::vector<Range>& functions) {
  Range span{UINT32_MAX, 0};
  for (const char* name : landmarks) {
    const auto address = file.exported(name);
    const auto function = address ? range_at(functions, *address) : std::nullopt;
    if (!function) return std::nullopt;
    span = {std::min(span.start, function->start), std::max(span.end, function->end)};
  }
  const Range around = between_exports(file, span);
  const auto is_behind = [&](const Range& function) {
    return span.end <= function.start && function.end <= around.end;
  };
  span = {around.start, std::ranges::count_if(functions, is_behind) > max_backtrace_functions ? around.end : span.end};
  const auto is_inside = [&](const char* name) { return span.contains(file.exported(name).value_or(0)); };
  return span.size() > max_code_size || std::ranges::any_of(strangers, is_inside) ? Range() : span;
}

/// Where the instruction in these bytes calls, if it does. On x86-64 they may as well be the middle of another.
std::optional<uint32_t> callee_of(const char* bytes, uint32_t address, uint16_t machine) {
  uint32_t word = 0;
  if (machine == EM_AARCH64) {
    std::memcpy(&word, bytes, sizeof word);
    if (address % 4 != 0 || word >> 26 != 0x25) return std::nullopt;
    return address + static_cast<uint32_t>(static_cast<int32_t>(word << 6) >> 4);
  }
  std::memcpy(&word, bytes + 1, sizeof word);
  return *bytes == '\xe8' ? std::optional(address + 5 + word) : std::nullopt;
}

}  // namespace

std::optional<Interpreter> Interpreter::find(const os::ElfFile& file, const std::vector<Range>& functions) {
  const std::optional<Range> code = code_of(file, functions);
  if (!code) return std::nullopt;
  Range largest;
  for (const Range& function : functions) {
    if (code->contains(function.start) && function.size() > largest.size()) largest = function;
  }
  Interpreter interpreter{*code};
  const std::string bytes = file.bytes(code->start, code->size());
  for (uint32_t i = 0; i + 5 <= bytes.size(); ++i) {
    if (callee_of(&bytes[i], code->start + i, file.machine()) != largest.start) continue;
    const auto caller = range_at(functions, code->start + i);
    if (caller && !range_at(interpreter.entries, caller->start)) interpreter.entries.push_back(*caller);
  }
  return interpreter;
}

}  // namespace rbpf::native
