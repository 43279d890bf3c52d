// A core dump: its tables and notes, and then the Ruby in its memory.
#include <sys/mman.h>

#include <sstream>

#include "rbpf/base/error.h"
#include "rbpf/snapshot/snapshot.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  rbpf::Fd file(memfd_create("input", 0));
  if (write(file.get(), data, size) < 0) return 0;
  try {
    // So that no path in the input is opened.
    const char* ruby = getenv("RBPF_FUZZ_RUBY");
    const auto process = rbpf::snapshot::read_core(std::move(file), "input", {.ruby_file = ruby ? ruby : ""});
    std::ostringstream out;
    rbpf::snapshot::write_text({&process, 1}, out);
    rbpf::snapshot::write_json({&process, 1}, out);
  } catch (const rbpf::Error&) {
  }
  return 0;
}
