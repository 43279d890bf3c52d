#include <absl/strings/escaping.h>
#include <elf.h>
#include <gtest/gtest.h>

#include "rbpf/ruby/labels.h"
#include "rbpf/ruby/layout.h"
#include "rbpf/ruby/machine_code.h"

namespace rbpf::ruby {
namespace {

TEST(Labels, OnlyAMethodTakesItsOwnersName) {
  EXPECT_EQ(backtrace_name("bar", "Foo#"), "Foo#bar");
  EXPECT_EQ(backtrace_name("<=>", "Foo#"), "Foo#<=>");
  EXPECT_EQ(backtrace_name("<<", "Foo."), "Foo.<<");
  EXPECT_EQ(backtrace_name("block (12 levels) in bar", "Foo#"), "block (12 levels) in Foo#bar");
  EXPECT_EQ(backtrace_name("block in <class:Foo>", "Foo#"), "block in <class:Foo>");
  EXPECT_EQ(backtrace_name("block in singleton class", "Foo#"), "block in singleton class");
  EXPECT_EQ(backtrace_name("block (", "Foo#"), "block (");
}

TEST(Labels, NamesAreTheSameInEveryProcess) {
  EXPECT_EQ(stable_name("#<Class:0x000055d0c0ffee00>::Foo#m"), "#<Class>::Foo#m");
  EXPECT_EQ(stable_name("_app_views_a_index_html_erb__4183912830912830918_12340"), "_app_views_a_index_html_erb");
  EXPECT_EQ(stable_name("block in _app_views_a__row_html_erb___418391283091283_60"),
            "block in _app_views_a__row_html_erb");
  EXPECT_EQ(stable_name("Foo#__send__"), "Foo#__send__");
  EXPECT_EQ(stable_name("Foo#step__20240101_2"), "Foo#step__20240101_2");
}

TEST(Layouts, CoverEverySupportedVersion) {
  std::string versions;
  for (const Layout& layout : built_in_layouts()) versions += layout.version + ' ';
  EXPECT_EQ(versions, "2.6 2.7 3.0 3.1 3.2 3.3 3.4 4.0 ");
}

using Accesses = std::vector<Access>;

Accesses trace(uint16_t machine, const char* hex) {
  return trace_accesses(machine, absl::HexStringToBytes(hex), 0x1000);
}

TEST(MachineCode, X86ThroughTheGot) {
  // endbr64; mov rax, [rip+0x100]; mov rax, [rax]; mov [rsp+8], rax; mov rax, [rsp+8]; mov rax, [rax+0x450]; ret; mov
  // rax, [rax]
  EXPECT_EQ(trace(EM_X86_64, "f30f1efa488b0500010000488b004889442408488b442408488b8050040000c3488b00"),
            Accesses({{Access::global, 0x110b}, {Access::field, 0}, {Access::field, 0x450}}));
}

TEST(MachineCode, X86ThreadLocals) {
  const Accesses expected{{Access::thread_offset, -16}};
  // mov rax, fs:[-16]
  EXPECT_EQ(trace(EM_X86_64, "64488b0425f0ffffff"), expected);
  // mov rax, fs:[0]; lea rax, [rax-16]; mov rax, [rax]
  EXPECT_EQ(trace(EM_X86_64, "64488b042500000000488d40f0488b00"), expected);
  // mov rax, -16; mov rax, fs:[rax]
  EXPECT_EQ(trace(EM_X86_64, "48c7c0f0ffffff64488b00"), expected);
}

TEST(MachineCode, Arm64) {
  // adrp x0, 0x2000; ldr x0, [x0, #8]; ldr x0, [x0]; ldr x0, [x0, #1328]; ret
  EXPECT_EQ(trace(EM_AARCH64, "000000b0000440f9000040f9009842f9c0035fd6"),
            Accesses({{Access::global, 0x2008}, {Access::field, 0}, {Access::field, 1328}}));
  // mrs x0, tpidr_el0; add x0, x0, #16; ldr x0, [x0]
  EXPECT_EQ(trace(EM_AARCH64, "40d03bd500400091000040f9"), Accesses({{Access::thread_offset, 16}}));
}

}  // namespace
}  // namespace rbpf::ruby
