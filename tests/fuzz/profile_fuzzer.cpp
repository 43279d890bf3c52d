// A file given to `rbpf report`: pprof, gzipped or not, or collapsed stacks.
#include <sys/mman.h>

#include <sstream>

#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"
#include "rbpf/formats/read.h"
#include "rbpf/formats/summary.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const rbpf::Fd file(memfd_create("input", 0));
  if (write(file.get(), data, size) < 0) return 0;
  try {
    std::ostringstream summary;
    const auto profile = rbpf::formats::read_profiles({"/proc/self/fd/" + std::to_string(file.get())});
    rbpf::formats::write_summary(rbpf::formats::Report(profile), summary);
  } catch (const rbpf::Error&) {
  }
  return 0;
}
