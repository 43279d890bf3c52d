#include "rbpf/ruby/machine_code.h"

#include <capstone/capstone.h>
#include <elf.h>

#include <map>
#include <memory>
#include <optional>

namespace rbpf::ruby {
namespace {

/// Follows constants and the thread pointer through registers, in straight-line code.
class Tracer {
 public:
  struct Value {
    uint64_t number = 0;
    bool from_thread_pointer = false;
  };
  using Maybe = std::optional<Value>;

  Maybe get(unsigned reg) const {
    const auto found = registers_.find(reg);
    return found == registers_.end() ? std::nullopt : found->second;
  }
  void set(unsigned reg, Maybe value) { registers_[reg] = value; }

  static Maybe sum(Maybe a, Maybe b) {
    if (!a || !b) return std::nullopt;
    return Value{a->number + b->number, a->from_thread_pointer || b->from_thread_pointer};
  }

  void form(unsigned reg, Maybe value) {
    if (value && !value->from_thread_pointer) note(Access::address, value->number);
    set(reg, value);
  }

  void load(Maybe base, int64_t displacement) {
    if (!base) return note(Access::field, displacement);
    note(base->from_thread_pointer ? Access::thread_offset : Access::global, base->number + displacement);
  }

  void call(std::optional<uint64_t> target) {
    if (target) note(Access::call, *target);
    registers_.clear();
  }

  std::vector<Access> accesses;
  bool scans = false;

 private:
  void note(Access::Kind kind, uint64_t value) { accesses.push_back({kind, static_cast<int64_t>(value)}); }

  std::map<unsigned, Maybe> registers_;
};

Tracer::Maybe constant(uint64_t number) { return Tracer::Value{number, false}; }
constexpr Tracer::Value thread_pointer{0, true};

Tracer::Maybe x86_base(const Tracer& tracer, const cs_insn& instruction, const x86_op_mem& memory) {
  if (memory.base == X86_REG_RIP) return constant(instruction.address + instruction.size);
  const Tracer::Maybe base = memory.base == X86_REG_INVALID ? constant(0) : tracer.get(memory.base);
  return memory.segment == X86_REG_FS ? Tracer::sum(base, thread_pointer) : base;
}

/// Returns false at the function's end.
bool step_x86(Tracer& tracer, const cs_insn& instruction) {
  const cs_x86& detail = instruction.detail->x86;
  const cs_x86_op& first = detail.operands[0];
  if (instruction.id == X86_INS_RET) return false;
  if (instruction.id == X86_INS_CALL || instruction.id == X86_INS_JMP) {
    if (instruction.id == X86_INS_JMP && tracer.scans) return false;
    tracer.call(first.type == X86_OP_IMM ? std::optional(first.imm) : std::nullopt);
    return instruction.id == X86_INS_CALL;
  }
  if (detail.op_count < 2 || (first.type == X86_OP_MEM && instruction.id == X86_INS_MOV)) return true;

  const cs_x86_op& source = first.type == X86_OP_MEM ? first : detail.operands[1];
  Tracer::Maybe value;
  if (source.type == X86_OP_IMM) value = constant(source.imm);
  if (source.type == X86_OP_IMM && tracer.scans) tracer.form(X86_REG_INVALID, value);
  if (source.type == X86_OP_REG) value = tracer.get(source.reg);
  if (source.type == X86_OP_MEM) {
    const x86_op_mem& memory = source.mem;
    const Tracer::Maybe base = x86_base(tracer, instruction, memory);
    const bool on_stack = memory.base == X86_REG_RSP || (memory.base == X86_REG_RBP && memory.disp < 0);
    if (instruction.id == X86_INS_LEA) {
      tracer.form(first.reg, Tracer::sum(base, constant(memory.disp)));
      return true;
    }
    // The words from the thread pointer up are the C library's: a pointer to itself, and the stack's canary.
    if (memory.segment == X86_REG_FS && memory.base == X86_REG_INVALID && memory.disp >= 0) {
      if (memory.disp == 0) value = thread_pointer;
    } else if (!on_stack) {
      tracer.load(base, memory.disp);
    }
  }
  if (first.type != X86_OP_REG || instruction.id == X86_INS_CMP || instruction.id == X86_INS_TEST) return true;
  if (instruction.id == X86_INS_ADD) value = Tracer::sum(tracer.get(first.reg), value);
  tracer.set(first.reg, instruction.id == X86_INS_MOV || instruction.id == X86_INS_ADD ? value : std::nullopt);
  return true;
}

unsigned whole_register(unsigned reg) {
  return reg >= ARM64_REG_W0 && reg <= ARM64_REG_W28 ? reg - ARM64_REG_W0 + ARM64_REG_X0 : reg;
}

Tracer::Maybe arm64_value(const Tracer& tracer, const cs_arm64_op& operand) {
  if (operand.type == ARM64_OP_IMM) return constant(static_cast<uint64_t>(operand.imm) << operand.shift.value % 64);
  return operand.type == ARM64_OP_REG ? tracer.get(whole_register(operand.reg)) : std::nullopt;
}

bool step_arm64(Tracer& tracer, const cs_insn& instruction) {
  const cs_arm64& detail = instruction.detail->arm64;
  const cs_arm64_op* operands = detail.operands;
  const std::string_view name = instruction.mnemonic;
  if (name == "ret" || name == "br" || (name == "b" && tracer.scans)) return false;
  if (name == "bl" || name == "b" || name == "blr") {
    tracer.call(operands[0].type == ARM64_OP_IMM ? std::optional(operands[0].imm) : std::nullopt);
    return name != "b";
  }
  if (detail.op_count < 2 || operands[0].type != ARM64_OP_REG || name.starts_with("st") || name.starts_with("cb") ||
      name.starts_with("tb") || name == "cmp" || name == "tst") {
    return true;
  }

  const unsigned target = whole_register(operands[0].reg);
  Tracer::Maybe value;
  if (name == "adr" || name == "add") {
    value = arm64_value(tracer, operands[1]);
    tracer.form(target, name == "add" ? Tracer::sum(value, arm64_value(tracer, operands[2])) : value);
    return true;
  }
  if (name == "adrp" || name == "mov" || name == "movz") value = arm64_value(tracer, operands[1]);
  if (name == "movk") value = Tracer::sum(tracer.get(target), arm64_value(tracer, operands[1]));
  if (name == "mrs") value = thread_pointer;
  if (const cs_arm64_op& last = operands[detail.op_count - 1];
      last.type == ARM64_OP_MEM && last.mem.base != ARM64_REG_SP && last.mem.base != ARM64_REG_X29) {
    const Tracer::Maybe index = last.mem.index == ARM64_REG_INVALID ? constant(0) : tracer.get(last.mem.index);
    tracer.load(Tracer::sum(tracer.get(last.mem.base), index), last.mem.disp);
  }
  tracer.set(target, value);
  return true;
}

std::vector<Access> run(uint16_t machine, std::string_view code, uint64_t address, bool scans) {
  Tracer tracer;
  tracer.scans = scans;
  const bool is_x86 = machine == EM_X86_64;
  csh handle = 0;
  if (cs_open(is_x86 ? CS_ARCH_X86 : CS_ARCH_ARM64, is_x86 ? CS_MODE_64 : CS_MODE_ARM, &handle) != CS_ERR_OK) return {};
  const std::unique_ptr<csh, decltype(&cs_close)> closer(&handle, cs_close);
  cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
  const std::unique_ptr<cs_insn, void (*)(cs_insn*)> instruction(cs_malloc(handle), [](cs_insn* i) { cs_free(i, 1); });

  const auto* next = reinterpret_cast<const uint8_t*>(code.data());
  size_t size = code.size();
  while (cs_disasm_iter(handle, &next, &size, &address, instruction.get()) &&
         ((is_x86 ? step_x86 : step_arm64)(tracer, *instruction) || tracer.scans)) {
  }
  return tracer.accesses;
}

}  // namespace

std::vector<Access> trace_accesses(uint16_t machine, std::string_view code, uint64_t address) {
  return run(machine, code, address, /*scans=*/false);
}

std::vector<Access> scan_accesses(uint16_t machine, std::string_view code, uint64_t address) {
  return run(machine, code, address, /*scans=*/true);
}

}  // namespace rbpf::ruby
