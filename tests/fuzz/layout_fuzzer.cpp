// A file given to --layout.
#include "rbpf/base/error.h"
#include "rbpf/ruby/layout.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    rbpf::ruby::parse_layout({data, size}, "the input");
  } catch (const rbpf::Error&) {
  }
  return 0;
}
