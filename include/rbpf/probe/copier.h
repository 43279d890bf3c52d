#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "rbpf/base/duration.h"

struct copier_bpf;

namespace rbpf::probe {

/// Has the kernel copy pages while it interrupts a thread, so that the thread changes none of them meanwhile.
class Copier {
 public:
  static constexpr size_t page_size = 4096;
  static constexpr size_t max_pages = 512;

  /// Checks the requirements and loads the program.
  Copier();

  /// Each page's bytes, or null where it is absent; they last until the next call. Empty if the pages are too many,
  /// or the thread did not run in time.
  std::optional<std::vector<const char*>> copy(pid_t tid, std::span<const uint64_t> addresses, Duration patience);

 private:
  std::unique_ptr<copier_bpf, void (*)(copier_bpf*)> skeleton_;
};

}  // namespace rbpf::probe
