#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_set.h>

#include "rbpf/base/duration.h"
#include "rbpf/ruby/method.h"

namespace rbpf::resolve {

/// Methods by witness, for all processes. Each process has its own witness of a method, and equal methods are stored
/// once. No entry can go stale, so only size removes them: when the recent generation is full it replaces the older
/// one, and what is used again moves back.
class MethodCache {
 public:
  explicit MethodCache(size_t generation_bytes = 6 << 20) : limit_(generation_bytes) {}

  /// What these return lasts until the next call.
  const ruby::Method* add(uint64_t witness, ruby::Method method, Clock::time_point known_at = Clock::now());
  const ruby::Method* find(uint64_t witness, Clock::time_point known_before = Clock::time_point::max());

 private:
  struct Entry {
    const ruby::Method* method;
    Clock::time_point known_at;
  };
  struct MethodHash {
    size_t operator()(const ruby::Method& method) const;
  };
  struct Generation {
    absl::flat_hash_map<uint64_t, Entry> entries;
    absl::node_hash_set<ruby::Method, MethodHash> methods;
    size_t bytes = 0;
  };

  size_t limit_;
  Generation recent_, older_;
};

}  // namespace rbpf::resolve
