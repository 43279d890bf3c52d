#pragma once

#include <memory>
#include <vector>

#include "rbpf/probe/probe.h"

struct ring_buffer;

namespace rbpf::probe {

/// Copies records out before it delivers them, so that no handler runs inside libbpf.
class Ring {
 public:
  explicit Ring(int map_fd);
  bool drain(Listener& listener);
  Clock::time_point drained_until() const { return drained_until_; }

 private:
  static int take(void* ring, void* record, size_t size);

  std::unique_ptr<ring_buffer, void (*)(ring_buffer*)> buffer_;
  std::vector<uint64_t> batch_;
  size_t next_ = 0;  ///< in batch_
  Clock::time_point consumed_at_, drained_until_;
  bool is_behind_ = false;
};

}  // namespace rbpf::probe
