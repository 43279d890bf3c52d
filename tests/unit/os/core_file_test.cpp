#include "rbpf/os/core_file.h"

#include <elf.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/procfs.h>

#include <csignal>
#include <random>

#include "rbpf/base/error.h"

namespace rbpf::os {
namespace {

using namespace std::string_literals;

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string note(uint32_t type, std::string content) {
  const Elf64_Nhdr header{5, static_cast<uint32_t>(content.size()), type};
  content.resize((content.size() + 3) / 4 * 4);
  return bytes_of(header) + "CORE\0\0\0\0"s + content;
}

/// Pages of 'a' and 'b' at 0x10000, then one that was filtered out. The segments are counted as when they are too many.
std::string small_core() {
  const elf_prstatus thread{.pr_cursig = SIGSEGV, .pr_pid = 43};
  const elf_prpsinfo process{.pr_pid = 42, .pr_fname = "puma"};
  const std::array<uint64_t, 11> ranges{3, 4096, 0x1000, 0x2000, 0, 0x5000, 0x6000, 0, 0x6000, 0x7000, 1};
  const std::string notes = note(NT_PRSTATUS, bytes_of(thread)) + note(NT_PRPSINFO, bytes_of(process)) +
                            note(NT_FILE, bytes_of(ranges) + "/ruby\0/ruby\0/ruby\0"s);
  const Elf64_Ehdr header{
      .e_ident = ELFMAG "\2\1", .e_type = ET_CORE, .e_phoff = 128, .e_shoff = 64, .e_phnum = PN_XNUM};
  const std::array<Elf64_Phdr, 4> segments{{{PT_NOTE, 0, 352, 0, 0, notes.size()},
                                            {PT_LOAD, 0, 8192, 0x11000, 0, 4096, 4096},
                                            {PT_LOAD, 0, 4096, 0x10000, 0, 4096, 4096},
                                            {PT_LOAD, 0, 12288, 0x12000, 0, 0, 4096}}};
  std::string core = bytes_of(header) + bytes_of(Elf64_Shdr{.sh_info = segments.size()}) + bytes_of(segments) + notes;
  core.resize(4096);
  return core + std::string(4096, 'a') + std::string(4096, 'b');
}

CoreFile open_core(const std::string& bytes) {
  Fd file(memfd_create("core", 0));
  EXPECT_EQ(write(file.get(), bytes.data(), bytes.size()), static_cast<ssize_t>(bytes.size()));
  return {std::move(file), "core"};
}

std::string text_at(const CoreFile& core, uint64_t address) {
  std::string text(4, '\0');
  return core.read(address, text.data(), text.size()) ? text : "missing";
}

TEST(CoreFile, ReadsItsNotes) {
  const CoreFile::Facts facts = open_core(small_core()).facts();
  EXPECT_EQ(std::tuple(facts.pid, facts.program, facts.signal, facts.signalled_tid),
            std::tuple(42, "puma", SIGSEGV, 43));
  ASSERT_EQ(facts.files.size(), 1U);
  EXPECT_EQ(std::tuple(facts.files[0].start, facts.files[0].path), std::tuple(0x5000U, "/ruby"));
}

TEST(CoreFile, ReadsAcrossSegmentsAndNotPastThem) {
  const CoreFile core = open_core(small_core());
  EXPECT_EQ(core.size(), core.full_size());
  EXPECT_EQ(text_at(core, 0x10ffe), "aabb");
  for (const uint64_t address : {0xffffUL, 0x11ffeUL, 0x12000UL, ~1UL}) EXPECT_EQ(text_at(core, address), "missing");
}

TEST(CoreFile, HasWhatPrecedesATruncation) {
  const CoreFile core = open_core(small_core().substr(0, 8200));
  EXPECT_EQ(std::pair(core.size(), core.full_size()), std::pair(8200UL, 12288UL));
  EXPECT_EQ(text_at(core, 0x11004), "bbbb");
  EXPECT_EQ(text_at(core, 0x11005), "missing");
}

TEST(CoreFile, IsReadOrRefusedWhateverItsTablesSay) {
  std::mt19937_64 random(5);
  const std::string sound = small_core();
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = sound;
    for (auto faults = 1 + random() % 4; faults > 0; --faults) {
      const std::array<uint64_t, 4> values{random(), ~uint64_t{0}, random() % 20000, 0};
      bytes.replace(random() % 260 * 4, 8, bytes_of(values[random() % values.size()]));
    }
    try {
      const CoreFile core = open_core(bytes);
      for (const CoreFile::Region& region : core.regions())
        ASSERT_LE(region.offset + region.size, bytes.size()) << round;
      text_at(core, 0x10ffe);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace rbpf::os
