// Not libdw, which answers for one address at a time, by running its function's program from the start.
#include "call_frames.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstring>

namespace rbpf::native {
namespace {

constexpr size_t max_rows = NATIVE_MAX_ROWS / 2 - 8;  // each function may get one more for its end
constexpr size_t max_common_entries = 1 << 16;
constexpr size_t max_remembered_states = 64;

// clang-format off
enum Instruction : uint8_t {
  nop, set_loc, advance_loc1, advance_loc2, advance_loc4, offset_extended, restore_extended, undefined, same_value,
  in_register, remember_state, restore_state, def_cfa, def_cfa_register, def_cfa_offset, def_cfa_expression,
  expression, offset_extended_sf, def_cfa_sf, def_cfa_offset_sf, val_offset, val_offset_sf, val_expression,
  negate_ra_state = 0x2d, args_size = 0x2e,
  // These hold their operand in the low six bits.
  advance_loc = 0x40, offset = 0x80, restore = 0xc0,
};
// clang-format on
enum Operation : uint8_t { op_deref = 0x06, op_plus_uconst = 0x23, op_breg0 = 0x70 };

/// Past the end it yields zeros, and remembers that.
class Reader {
 public:
  Reader(std::string_view bytes, uint64_t address) : bytes_(bytes), address_(address) {}

  bool has_failed() const { return has_failed_; }
  bool has_more() const { return !bytes_.empty(); }
  uint64_t address() const { return address_; }
  std::string_view rest() const { return bytes_; }

  void fail() {
    has_failed_ = true;
    bytes_ = {};
  }

  Reader take(uint64_t size) {
    if (size > bytes_.size()) fail();
    const Reader part(bytes_.substr(0, size), address_);
    bytes_.remove_prefix(part.bytes_.size());
    address_ += size;
    return part;
  }

  template <typename T>
  T fixed() {
    T value{};
    if (const Reader part = take(sizeof value); part.has_more()) std::memcpy(&value, part.bytes_.data(), sizeof value);
    return value;
  }

  /// Sums of these are left to wrap around, so even a signed one is returned as unsigned.
  uint64_t leb128(bool is_signed = false) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte & 0x80) continue;
      return is_signed && byte & 0x40 ? value | ~uint64_t{0x7f} << shift : value;
    }
    fail();
    return 0;
  }

  /// A number in one of the DW_EH_PE encodings, whatever it is relative to.
  uint64_t number(uint8_t encoding) {
    switch (encoding & 0xf) {
      case 0x0:
      case 0x4:
      case 0xc:
        return fixed<uint64_t>();
      case 0x1:
      case 0x9:
        return leb128(encoding & 0x8);
      case 0x2:
        return fixed<uint16_t>();
      case 0x3:
        return fixed<uint32_t>();
      case 0xa:
        return fixed<int16_t>();
      case 0xb:
        return fixed<int32_t>();
      default:
        fail();
        return 0;
    }
  }

  uint64_t pointer(uint8_t encoding) {
    const uint64_t base = encoding >> 4 == 1 ? address_ : 0;
    if (encoding >> 4 > 1) fail();
    return base + number(encoding);
  }

 private:
  std::string_view bytes_;
  uint64_t address_;
  bool has_failed_ = false;
};

/// DWARF's numbers.
struct Registers {
  uint64_t sp, fp;
  bool has_link_register;
};

struct State {
  enum class Cfa : uint8_t { unknown, sum, loaded, plt };
  static constexpr int16_t undefined_slot = NATIVE_LOST - 1;

  Cfa cfa = Cfa::unknown;
  uint64_t base = 0;
  uint64_t distance = 0;
  uint64_t addend = 0;  ///< to a CFA that is loaded
  int16_t fp_slot = NATIVE_SAME;
  int16_t return_slot = NATIVE_SAME;
};

/// A CIE: what the descriptions of many functions share.
struct Common {
  uint64_t code_factor = 0;
  uint64_t data_factor = 0;
  uint64_t return_register = 0;
  uint8_t encoding = 0;
  bool has_augmentation = false;
  bool is_signal = false;
  State initial;
};

int16_t words(uint64_t bytes) {
  const int64_t count = static_cast<int64_t>(bytes) / 8;
  return static_cast<int16_t>(bytes % 8 == 0 && std::abs(count) < State::undefined_slot ? count : int{NATIVE_LOST});
}

/// Runs the instructions of one entry.
class Machine {
 public:
  Machine(const Common& common, const Registers& registers, uint64_t location)
      : common_(common), registers_(registers), state_(common.initial), location_(location) {}

  const State& state() const { return state_; }
  uint64_t location() const { return location_; }

  /// Up to and including the next one that moves the location, which is returned.
  uint64_t run(Reader& code) {
    while (code.has_more()) {
      const auto byte = code.fixed<uint8_t>();
      const auto instruction = static_cast<Instruction>(byte >= advance_loc ? byte & 0xc0 : byte);
      if (instruction == set_loc) return location_ = code.pointer(common_.encoding);
      if (instruction == advance_loc) return advance(byte & 0x3f);
      if (instruction == advance_loc1) return advance(code.fixed<uint8_t>());
      if (instruction == advance_loc2) return advance(code.fixed<uint16_t>());
      if (instruction == advance_loc4) return advance(code.fixed<uint32_t>());
      if (!define_cfa(instruction, code) && !define_register(instruction, byte & 0x3f, code)) other(instruction, code);
    }
    return location_ = UINT64_MAX;
  }

  native_rule rule() const {
    if (common_.is_signal) return {NATIVE_SIGNAL};
    if (state_.return_slot == State::undefined_slot) return {NATIVE_ROOT};
    if (state_.cfa == State::Cfa::plt) return {NATIVE_PLT};
    const bool is_sp = state_.base == registers_.sp;
    native_rule rule{static_cast<uint16_t>(is_sp ? NATIVE_FROM_SP : NATIVE_FROM_FP), words(state_.distance),
                     state_.fp_slot == State::undefined_slot ? int16_t{NATIVE_LOST} : state_.fp_slot,
                     state_.return_slot};
    if (state_.cfa == State::Cfa::loaded) {
      if (registers_.has_link_register || rule.return_slot != -1) return {};
      rule.kind = is_sp ? NATIVE_THROUGH_SP : NATIVE_THROUGH_FP;
      rule.return_slot = words(state_.addend);
    } else if (rule.return_slot == NATIVE_SAME && !registers_.has_link_register) {
      return {};
    }
    const bool is_known = state_.cfa != State::Cfa::unknown && (is_sp || state_.base == registers_.fp);
    return is_known && rule.cfa != NATIVE_LOST && rule.return_slot != NATIVE_LOST ? rule : native_rule{};
  }

 private:
  uint64_t advance(uint64_t distance) { return location_ += distance * common_.code_factor; }

  bool define_cfa(Instruction instruction, Reader& code) {
    if (instruction == def_cfa || instruction == def_cfa_sf || instruction == def_cfa_register) {
      state_.cfa = State::Cfa::sum;
      state_.base = code.leb128();
      if (instruction == def_cfa_register) return true;
    }
    if (instruction == def_cfa || instruction == def_cfa_offset) {
      state_.distance = code.leb128();
    } else if (instruction == def_cfa_sf || instruction == def_cfa_offset_sf) {
      state_.distance = code.leb128(true) * common_.data_factor;
    } else if (instruction == def_cfa_expression) {
      recognize_expression(code.take(code.leb128()));
    } else {
      return false;
    }
    return true;
  }

  /// Two forms are common: the linker's for its stubs, and a load, where a function has aligned its stack.
  void recognize_expression(Reader code) {
    using namespace std::string_view_literals;
    // rsp + 8 + ((rip & 15) >= 11 ? 8 : 0)
    const bool is_plt = code.rest() == "\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22"sv;
    state_.cfa = is_plt && !registers_.has_link_register ? State::Cfa::plt : State::Cfa::unknown;
    state_.base = code.fixed<uint8_t>() - uint64_t{op_breg0};
    state_.distance = code.leb128(true);
    if (code.fixed<uint8_t>() != op_deref) return;
    if (code.has_more() && code.fixed<uint8_t>() != op_plus_uconst) return;
    state_.addend = code.has_more() ? code.leb128() : 0;
    if (!code.has_more()) state_.cfa = State::Cfa::loaded;
  }

  bool define_register(Instruction instruction, uint64_t operand, Reader& code) {
    const auto set = [&](uint64_t number, int16_t fp_slot, int16_t return_slot) {
      if (number == registers_.fp) state_.fp_slot = fp_slot;
      if (number == common_.return_register) state_.return_slot = return_slot;
      return true;
    };
    switch (instruction) {
      case offset:
      case offset_extended:
      case offset_extended_sf: {
        const uint64_t number = instruction == offset ? operand : code.leb128();
        const int16_t slot = words(code.leb128(instruction == offset_extended_sf) * common_.data_factor);
        return slot == NATIVE_SAME ? set(number, NATIVE_LOST, NATIVE_LOST) : set(number, slot, slot);
      }
      case restore:
      case restore_extended:
        return set(instruction == restore ? operand : code.leb128(), common_.initial.fp_slot,
                   common_.initial.return_slot);
      case undefined:
        return set(code.leb128(), State::undefined_slot, State::undefined_slot);
      case same_value:
        return set(code.leb128(), NATIVE_SAME, NATIVE_SAME);
      case in_register:
      case val_offset:
      case val_offset_sf:
      case expression:
      case val_expression: {
        const uint64_t number = code.leb128();
        const uint64_t second = code.leb128();
        const bool has_block = instruction == expression || instruction == val_expression;
        // GCC's aligned frames keep the caller's rbp where their own points. The unwinder knows of that.
        const bool is_at_fp = has_block && code.take(second).rest() == std::string_view("\x76\0", 2);
        return set(number, is_at_fp && instruction == expression ? int{NATIVE_SAME} : int{NATIVE_LOST}, NATIVE_LOST);
      }
      default:
        return false;
    }
  }

  void other(Instruction instruction, Reader& code) {
    if (instruction == remember_state && remembered_.size() < max_remembered_states) {
      remembered_.push_back(state_);
    } else if (instruction == restore_state && !remembered_.empty()) {
      state_ = remembered_.back();
      remembered_.pop_back();
    } else if (instruction == args_size) {
      code.leb128();
    } else if (instruction != nop && instruction != negate_ra_state) {
      code.fail();
    }
  }

  const Common& common_;
  const Registers& registers_;
  State state_;
  uint64_t location_;
  absl::InlinedVector<State, 2> remembered_;
};

std::optional<Common> read_common(Reader entry, const Registers& registers) {
  Common common;
  const auto version = entry.fixed<uint8_t>();
  const std::string_view letters = entry.take(entry.rest().find('\0')).rest();
  entry.take(1);
  common.code_factor = entry.leb128();
  common.data_factor = entry.leb128(true);
  common.return_register = version == 1 ? entry.fixed<uint8_t>() : entry.leb128();
  common.has_augmentation = letters.starts_with('z');
  if ((version != 1 && version != 3) || (!letters.empty() && !common.has_augmentation)) return std::nullopt;
  Reader data = entry.take(common.has_augmentation ? entry.leb128() : 0);
  for (const char letter : letters) {
    if (letter == 'R') common.encoding = data.fixed<uint8_t>();
    if (letter == 'P') data.number(data.fixed<uint8_t>());
    if (letter == 'L') data.take(1);
    common.is_signal |= letter == 'S';
  }
  Machine machine(common, registers, 0);
  machine.run(entry);
  common.initial = machine.state();
  return entry.has_failed() || data.has_failed() ? std::nullopt : std::optional(common);
}

void read_function(Reader entry, const Common& common, const Registers& registers, CallFrames& frames) {
  const uint64_t start = entry.pointer(common.encoding);
  const uint64_t end = start + entry.number(common.encoding);
  if (common.has_augmentation) entry.take(entry.leb128());
  if (entry.has_failed() || start == 0 || start >= end || end > UINT32_MAX) return;

  const auto first_row = static_cast<uint32_t>(frames.rows.size());
  Machine machine(common, registers, start);
  for (uint64_t location = start; location < end && frames.rows.size() < max_rows; location = machine.location()) {
    if (machine.run(entry) < location) entry.fail();
    if (machine.location() == location && !entry.has_failed()) continue;
    const native_rule rule = entry.has_failed() || frames.rows.size() + 1 == max_rows ? native_rule{} : machine.rule();
    if (frames.rows.size() == first_row || !is_same(rule, frames.rows.back().rule)) {
      frames.rows.push_back({static_cast<uint32_t>(location), rule});
    }
    if (entry.has_failed()) break;
  }
  frames.functions.push_back({{static_cast<uint32_t>(start), static_cast<uint32_t>(end)},
                              first_row,
                              static_cast<uint32_t>(frames.rows.size())});
}

}  // namespace

CallFrames parse_call_frames(std::string_view eh_frame, uint64_t address, uint16_t machine) {
  const Registers registers = machine == EM_AARCH64 ? Registers{31, 29, true} : Registers{7, 6, false};
  CallFrames frames;
  absl::flat_hash_map<uint64_t, Common> commons;  // by address
  for (Reader section(eh_frame, address); section.has_more() && frames.rows.size() < max_rows;) {
    const uint64_t start = section.address();
    Reader entry = section.take(section.fixed<uint32_t>());
    if (!entry.has_more()) break;
    const auto to_common = entry.fixed<uint32_t>();
    if (to_common == 0 && commons.size() < max_common_entries) {
      if (const auto common = read_common(entry, registers)) commons.emplace(start, *common);
    } else if (const auto common = commons.find(start + 4 - to_common); common != commons.end()) {
      read_function(entry, common->second, registers, frames);
    }
  }
  return frames;
}

}  // namespace rbpf::native
