#pragma once

#include <sys/eventfd.h>

#include <mutex>
#include <vector>

#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"

namespace rbpf::agent {

/// A bounded queue from any thread to one that waits in poll().
template <typename Item>
class Mailbox {
 public:
  explicit Mailbox(size_t capacity) : capacity_(capacity), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!bell_) throw os_error("cannot make an eventfd", errno, "raise the limit on open files");
  }

  /// Readable while there are items.
  int fd() const { return bell_.get(); }

  /// False if it is full or closed.
  bool post(Item item) {
    const std::scoped_lock lock(mutex_);
    if (items_.size() >= capacity_) return false;
    items_.push_back(std::move(item));
    eventfd_write(fd(), 1);
    return true;
  }

  std::vector<Item> take() {
    const std::scoped_lock lock(mutex_);
    eventfd_t rings = 0;
    eventfd_read(fd(), &rings);
    return std::exchange(items_, {});
  }

  /// Discards the items, and accepts no more.
  void close() {
    const std::scoped_lock lock(mutex_);
    capacity_ = 0;
    items_.clear();
  }

 private:
  std::mutex mutex_;
  size_t capacity_;
  std::vector<Item> items_;
  Fd bell_;
};

}  // namespace rbpf::agent
