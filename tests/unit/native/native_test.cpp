#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "rbpf/native/library.h"

namespace rbpf::native {
namespace {

using namespace std::string_literals;

std::string libc_path() {
  Dl_info info{};
  return dladdr(dlsym(RTLD_NEXT, "gnu_get_libc_version"), &info) ? info.dli_fname : "";
}

os::ElfFile open_libc() { return os::ElfFile::open(Fd(open(libc_path().c_str(), O_RDONLY))).value(); }

native_rule rule_at(const UnwindTable& table, uint64_t address) {
  return std::ranges::upper_bound(table.rows, address, {}, &native_row::address)[-1].rule;
}

std::string describe(const native_rule& rule) {
  return fmt::format("{} {} {} {}", rule.kind, rule.cfa, rule.fp_slot, rule.return_slot);
}

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST(UnwindTable, AgreesWithReadelfOnTheCLibrary) {
  const os::ElfFile libc = open_libc();
  const UnwindTable table = UnwindTable::read(libc);
  const bool is_arm = libc.machine() == EM_AARCH64;
  const std::string sp = is_arm ? "sp" : "rsp", fp = is_arm ? "x29" : "rbp";
  const std::unique_ptr<FILE, int (*)(FILE*)> output(
      popen(("readelf --debug-dump=frames-interp,no-follow-links " + libc_path()).c_str(), "r"), pclose);
  std::vector<std::string> columns;
  int compared = 0;
  for (std::array<char, 1024> line; fgets(line.data(), line.size(), output.get());) {
    const std::vector<std::string> words = words_of(line.data());
    if (!words.empty() && words[0] == "LOC") columns = words;
    if (words.size() != columns.size() || words.size() < 3 || words[0].size() != 16) continue;
    const auto slot = [&](const std::string& name) -> std::optional<int> {
      const size_t column = std::ranges::find(columns, name) - columns.begin();
      const std::string cell = column < words.size() ? words[column] : "u";
      if (cell == "u" && (name == fp || is_arm)) return NATIVE_SAME;
      return cell.starts_with('c') ? std::optional(std::stoi(cell.substr(1)) / 8) : std::nullopt;
    };
    const uint64_t address = std::stoull(words[0], nullptr, 16);
    const std::string base = words[1].substr(0, words[1].find('+'));
    const native_rule rule = rule_at(table, address);
    if (address == 0 || (base != sp && base != fp) || !slot(fp) || !slot("ra") || rule.kind == NATIVE_ROOT) continue;
    ASSERT_EQ(describe(rule), fmt::format("{} {} {} {}", base == sp ? +NATIVE_FROM_SP : +NATIVE_FROM_FP,
                                          std::stoi(words[1].substr(base.size())) / 8, *slot(fp), *slot("ra")))
        << line.data();
    ++compared;
  }
  EXPECT_GT(compared, 5000);
}

std::string word(uint32_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

/// One function, from 0x1000 to 0x1100.
UnwindTable table_of(const std::string& instructions, uint16_t machine = EM_X86_64) {
  const std::string start =
      machine == EM_X86_64 ? "\x01\x78\x10\x01\x03\x0c\x07\x08\x90\x01"s : "\x04\x78\x1e\x01\x03\x0c\x1f\0"s;
  const std::string common = word(0) + "\x01zR\0"s + start;
  const std::string function = word(common.size() + 8) + word(0x1000) + word(0x100) + '\0' + instructions;
  return UnwindTable::parse(word(common.size()) + common + word(function.size()) + function, 0x8000, machine);
}

TEST(UnwindTable, Arm64KeepsTheReturnAddressInARegisterUntilItIsSaved) {
  // paciasp; stp x29, x30, [sp, -48]!; ...; ldp x29, x30, [sp], 48
  const UnwindTable table = table_of("\x41\x2d\x41\x0e\x30\x9d\x06\x9e\x05\x48\xde\xdd\x0e\0"s, EM_AARCH64);
  EXPECT_EQ(describe(rule_at(table, 0x1004)), describe({NATIVE_FROM_SP}));
  EXPECT_EQ(describe(rule_at(table, 0x1008)), describe({NATIVE_FROM_SP, 6, -6, -5}));
  EXPECT_EQ(describe(rule_at(table, 0x1028)), describe({NATIVE_FROM_SP}));
  EXPECT_EQ(rule_at(table, 0xfff).kind, NATIVE_NO_RULE);
  EXPECT_EQ(rule_at(table, 0x1100).kind, NATIVE_NO_RULE);
}

TEST(UnwindTable, KnowsTheCommonExpressions) {
  // OpenSSL's: the word at rsp + 88, plus 8.
  EXPECT_EQ(describe(rule_at(table_of("\x0f\x06\x77\xd8\0\x06\x23\x08"s), 0x1000)),
            describe({NATIVE_THROUGH_SP, 11, 0, 1}));
  EXPECT_EQ(describe(rule_at(table_of("\x0f\x03\x76\x78\x06"s), 0x1000)), describe({NATIVE_THROUGH_FP, -1}));
  EXPECT_EQ(rule_at(table_of("\x0f\x0b\x77\x08\x80\0\x3f\x1a\x3b\x2a\x33\x24\x22"s), 0x1000).kind, NATIVE_PLT);
  EXPECT_EQ(rule_at(table_of("\x07\x10"s), 0x1000).kind, NATIVE_ROOT);
}

TEST(UnwindTable, GivesNoRuleFromWhereItCannotFollow) {
  // Another register, another expression, a frame too large, a state never remembered, an unknown and a cut
  // instruction.
  for (const std::string& odd : {"\x0d\x03"s, "\x0f\x01\x30"s, "\x0e\x80\x80\x40"s, "\x0b"s, "\x3f"s, "\x0e"s}) {
    const UnwindTable table = table_of("\x44" + odd);
    EXPECT_EQ(rule_at(table, 0x1003).kind, NATIVE_FROM_SP);
    EXPECT_EQ(rule_at(table, 0x1004).kind, NATIVE_NO_RULE);
    EXPECT_EQ(rule_at(table, 0x10ff).kind, NATIVE_NO_RULE);
  }
}

TEST(UnwindTable, StaysInOrderWhateverTheBytes) {
  const os::ElfFile libc = open_libc();
  const Elf64_Shdr section = libc.section(".eh_frame").value();
  const std::string whole = libc.contents(section).substr(0, 2000);
  std::mt19937 random(7);
  size_t functions = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string bytes = whole;
    for (int i = 0; i <= round % 16; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    const UnwindTable table = UnwindTable::parse(bytes, section.sh_addr, round % 2 ? EM_X86_64 : EM_AARCH64);
    ASSERT_EQ(std::ranges::adjacent_find(table.rows, std::greater_equal(), &native_row::address), table.rows.end());
    ASSERT_EQ(table.rows.back().rule.kind, NATIVE_NO_RULE);
    functions += table.functions.size();
  }
  EXPECT_GT(functions, 5000);
}

TEST(Loader, NamesThisProcessAndReadsEachFileOnce) {
  const auto address = reinterpret_cast<uint64_t>(dlsym(RTLD_NEXT, "gnu_get_libc_version"));
  const std::vector<os::CodeMapping> mappings = os::code_mappings_of(getpid());
  const auto mapping = std::ranges::upper_bound(mappings, address, {}, &os::CodeMapping::end);
  Loader loader;
  const Library library = loader.load(getpid(), *mapping);
  EXPECT_EQ(library.function_at(address + 1).name, "gnu_get_libc_version");
  EXPECT_EQ(library.function_at(address + 1).start, address);
  EXPECT_EQ(loader.load(getpid(), *mapping).binary, library.binary);
  EXPECT_FALSE(library.binary->interpreter);
}

TEST(Symbols, ReadableNames) {
  EXPECT_EQ(readable_name("_ZNSt6vectorIiSaIiEE9push_backERKi"), "std::vector<int, std::allocator<int> >::push_back");
  EXPECT_EQ(readable_name("_ZN2v88internal4Heap7CollectEv.cold"), "v8::internal::Heap::Collect");
  EXPECT_EQ(readable_name("_ZN4yjit7codegen15gen_entry_point17h0123456789abcdefE.llvm.123"),
            "yjit::codegen::gen_entry_point");
  EXPECT_EQ(readable_name("_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE"), "core::ptr::drop_in_place<u8>");
  EXPECT_EQ(readable_name("_RNvNtCs1234_7mycrate3foo3bar"), "mycrate::foo::bar");
  EXPECT_EQ(readable_name("gc_mark.part.0.cold"), "gc_mark");
  EXPECT_EQ(readable_name("pthread_create@@GLIBC_2.34"), "pthread_create");
  EXPECT_EQ(readable_name("runtime.mallocgc"), "runtime.mallocgc");
  EXPECT_EQ(readable_name("_RMIC1aFGzzzzzzzzzz_EuEu"), "_RMIC1aFGzzzzzzzzzz_EuEu");
  EXPECT_EQ(readable_name("_Z99short"), "_Z99short");
}

TEST(Symbols, ANameThatDoublesAgainAndAgainIsCut) {
  std::string name = "_Z1fI1A1BIS0_S0_E";
  for (const char last : "23456789ABCDEFGHIJKLMNOPQRSTUVWXY"s) name += fmt::format("S1_IS{0}_S{0}_E", last);
  EXPECT_EQ(readable_name(name + "Evv").size(), 1024);
}

TEST(KernelSymbols, NameOnlyWhatTheyAreSureOf) {
  std::istringstream list(
      "ffff1000 T _stext\nffff10f0 T __pfx_read\nffff1100 T read\nffff1200 T _etext\nffff2000 D jiffies\n"
      "ffff5100 t last\t[ext4]\nffff5000 t first\t[ext4]\nffff7000 t a\t[bpf]\nffff7100 t b\t[bpf]\n");
  KernelSymbols symbols(list);
  EXPECT_EQ(symbols.at(0xffff11ff), "read");
  EXPECT_EQ(symbols.at(0xffff5010), "first");
  for (const uint64_t address : {0x10U, 0xffff1200, 0xffff2008, 0xffff6000, 0xffff7010})
    EXPECT_EQ(symbols.at(address), "");
  std::istringstream hidden("0000000000000000 T _stext\n0000000000000000 T read\n");
  EXPECT_TRUE(KernelSymbols(hidden).empty());
  symbols.forget_modules();
  EXPECT_EQ(symbols.at(0xffff11ff), "read");
  EXPECT_EQ(symbols.at(0xffff5010), "");
}

/// Ruby: `E` is a frame that C called, `R` another, a digit a C method. The machine: `|` is vm_exec, `.` other code of
/// the interpreter's, a digit that method's function and a small letter any other. The result has the two together,
/// with the machine's frames in brackets.
std::string woven(std::string_view ruby, std::string_view machine, Fit fit, bool is_machine_whole = true) {
  std::vector<RubyFrame> ruby_frames;
  for (const char frame : ruby)
    ruby_frames.push_back({isdigit(frame) ? static_cast<uint64_t>(frame) : 0, frame == 'E'});
  std::vector<MachineFrame> machine_frames;
  for (const char frame : machine) {
    machine_frames.push_back({static_cast<uint64_t>(frame), frame == '|'   ? Role::entry
                                                            : frame == '.' ? Role::dispatch
                                                                           : Role::work});
  }
  std::vector<Placement> placements;
  EXPECT_EQ(weave({ruby_frames, machine_frames, true, is_machine_whole}, placements), fit) << ruby << ' ' << machine;
  std::string text;
  auto next = placements.begin();
  for (size_t depth = 0; depth <= ruby.size(); ++depth) {
    for (; next != placements.end() && next->ruby_depth == depth; ++next)
      text += fmt::format("[{}]", machine[next->machine_index]);
    text += ruby.substr(depth, 1);
  }
  return text;
}

TEST(Weave, PutsEachPartUnderItsCMethod) {
  EXPECT_EQ(woven("ER1ER2", "m|..1a.||.2b", Fit::whole), "ER1[1][a]ER2[2][b]");
  EXPECT_EQ(woven("ER", "m|.ab", Fit::whole), "ER[a][b]");
  EXPECT_EQ(woven("", "mab", Fit::whole), "[m][a][b]");
}

TEST(Weave, TellsApartCMethodsThatCallEachOther) {
  EXPECT_EQ(woven("E12", "m|.a.1b.c.2d", Fit::whole), "E[a]1[1][b][c]2[2][d]");
  // Their own functions have ended in a jump.
  EXPECT_EQ(woven("E12", "m|.ab.cd", Fit::whole), "E1[a][b]2[c][d]");
  EXPECT_EQ(woven("E12", "m|..2d", Fit::whole), "E12[2][d]");
}

TEST(Weave, AllowsForASampleAsCCallsRubyOrRubyReturns) {
  EXPECT_EQ(woven("E1E2E", "m|.1.|.2.", Fit::whole), "E1[1]E2[2]E");
  EXPECT_EQ(woven("E1E2", "m|.1.|.2.|.", Fit::whole), "E1[1]E2[2]");
}

TEST(Weave, KeepsOnlyTheLeafWhereTheStacksDisagree) {
  EXPECT_EQ(woven("E1E2E3", "|.2.|.3a", Fit::leaf_only, false), "E1E2E3[3][a]");
  EXPECT_EQ(woven("E3", "m|.2.|.3a", Fit::leaf_only), "E3[3][a]");
  EXPECT_EQ(woven("E1", "ab", Fit::detached, false), "E1[a][b]");
}

}  // namespace
}  // namespace rbpf::native
