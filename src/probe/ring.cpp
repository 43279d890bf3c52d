#include "ring.h"

#include <bpf/libbpf.h>

#include "rbpf/base/error.h"

namespace rbpf::probe {

Ring::Ring(int map_fd) : buffer_(ring_buffer__new(map_fd, take, this, nullptr), ring_buffer__free) {
  if (!buffer_) throw os_error("cannot map the ring buffer", errno, "free some memory, or lower the rate");
}

int Ring::take(void* ring, void* record, size_t size) {
  constexpr size_t batch_words = 4096;
  std::vector<uint64_t>& batch = static_cast<Ring*>(ring)->batch_;
  const auto* words = static_cast<const uint64_t*>(record);
  batch.insert(batch.end(), words, words + size / 8);
  return batch.size() < batch_words ? 0 : -1;
}

bool Ring::drain(Listener& listener) {
  if (next_ == batch_.size()) {
    batch_.clear();
    next_ = 0;
    consumed_at_ = Clock::now();
    is_behind_ = ring_buffer__consume(buffer_.get()) < 0;
  }
  while (next_ < batch_.size()) {
    const void* record = &batch_[next_];
    const uint8_t type = *static_cast<const uint8_t*>(record);
    if (type <= WALK_NOTE) {
      const RawSample sample = walk_sample_at(record);
      listener.on_sample(sample);
      next_ += (sample.notes.size_bytes() + sizeof sample.header + sample.frames.size_bytes()) / 8;
    } else if (type <= WALK_THREAD_UNWALKED) {
      listener.on_absence(*static_cast<const walk_absence*>(record));
      next_ += sizeof(walk_absence) / 8;
    } else if (type == WALK_NATIVE_STACK) {
      const auto* header = static_cast<const native_sample*>(record);
      const std::span addresses(reinterpret_cast<const uint64_t*>(header + 1),
                                header->kernel_count + header->user_count);
      listener.on_native_stack({*header, addresses});
      next_ += sizeof *header / 8 + addresses.size();
    } else {
      listener.on_process(*static_cast<const walk_process_event*>(record));
      next_ += sizeof(walk_process_event) / 8;
    }
  }
  if (!is_behind_) drained_until_ = consumed_at_;
  return is_behind_;
}

}  // namespace rbpf::probe
