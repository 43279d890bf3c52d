#pragma once

#include <deque>
#include <string>

#include "rbpf/agent/settings.h"
#include "rbpf/base/fd.h"

namespace rbpf::agent {

struct StoredWindow {
  uint64_t number = 0;  ///< counts up, whatever the clock does
  int64_t start_ns = 0;
  uint64_t bytes = 0;  ///< on disk
  std::string path;
};

/// The number of the first window that a destination has yet to get, kept across restarts.
class Bookmark {
 public:
  /// A new one starts at `initial`.
  Bookmark(const std::string& path, uint64_t initial);

  uint64_t get() const { return number_; }
  /// Not synced, and a failure is ignored: the worst that follows is a second delivery.
  void set(uint64_t number);

 private:
  Fd file_;
  uint64_t number_ = 0;
};

/// A directory of windows, one pprof file each. Their names hold the directory's random id, and no other file is ever
/// touched. For one thread.
class Store {
 public:
  /// Throws if the directory cannot be written, or if another agent has it.
  Store(std::string directory, Retention retention);

  /// The file is whole and synced when this returns. Throws if it cannot be written.
  const StoredWindow& add(const std::string& mode, int64_t start_ns, std::string_view contents);
  /// Deletes the oldest windows until the rest are within the limits, and returns how many. The newest always stays.
  size_t prune(int64_t now_ns);

  /// A destination that has none yet gets only the windows that are still to come.
  Bookmark bookmark(const std::string& destination);

  const std::deque<StoredWindow>& windows() const { return windows_; }
  uint64_t bytes() const { return bytes_; }

 private:
  void claim();
  void list();

  std::string directory_;
  Retention retention_;
  Fd lock_;
  std::string id_;
  std::deque<StoredWindow> windows_;
  uint64_t bytes_ = 0;
  uint64_t next_number_ = 0;
};

}  // namespace rbpf::agent
