// A file that a process has mapped: its ELF tables, and the machine code of its accessors.
#include <sys/mman.h>

#include "rbpf/base/error.h"
#include "rbpf/ruby/image.h"
#include "rbpf/ruby/machine_code.h"
#include "rbpf/ruby/probe_points.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  for (const uint16_t machine : {EM_X86_64, EM_AARCH64}) {
    rbpf::ruby::trace_accesses(machine, {data, std::min<size_t>(size, 512)}, 0x1000);
  }
  rbpf::Fd file(memfd_create("input", 0));
  if (write(file.get(), data, size) < 0) return 0;
  try {
    const auto elf = rbpf::os::ElfFile::open(std::move(file));
    if (elf && rbpf::ruby::Image::read(*elf, std::nullopt))
      rbpf::ruby::find_raise_point(*elf, [](uint64_t) { return 512; });
  } catch (const rbpf::Error&) {
  }
  return 0;
}
