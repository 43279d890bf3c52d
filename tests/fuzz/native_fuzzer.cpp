// What --native reads of a mapped file: the input as an .eh_frame, as a symbol's name, and as the whole file.
#include <sys/mman.h>

#include <algorithm>

#include "rbpf/native/library.h"

namespace {

/// The kernel's search relies on this.
void require_order(const rbpf::native::UnwindTable& table) {
  if (std::ranges::adjacent_find(table.rows, std::greater_equal(), &native_row::address) != table.rows.end()) abort();
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace rbpf;
  for (const uint16_t machine : {EM_X86_64, EM_AARCH64}) {
    require_order(native::UnwindTable::parse({data, size}, 0x1000000, machine));
  }
  native::readable_name({data, size});

  Fd file(memfd_create("input", 0));
  if (write(file.get(), data, size) < 0) return 0;
  const auto elf = os::ElfFile::open(std::move(file));
  if (!elf) return 0;
  const native::Library library{.binary = std::make_shared<native::Binary>(*elf),
                                .symbols = std::make_shared<native::Symbols>(*elf)};
  require_order(library.binary->table);
  native::is_debug_file_of(*elf, *library.binary);
  for (const native::Range& function : library.binary->table.functions) library.function_at(function.start);
  return 0;
}
