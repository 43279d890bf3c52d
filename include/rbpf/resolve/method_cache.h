#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>

#include "rbpf/ruby/method.h"

namespace rbpf::resolve {

/// Methods by witness, for all processes. No entry can go stale, so only size removes them: when the recent
/// generation is full it replaces the older one, and what is used again moves back.
class MethodCache {
 public:
  explicit MethodCache(size_t generation_bytes = 4 << 20) : limit_(generation_bytes) {}

  /// What these return lasts until the next call.
  const ruby::Method* find(uint64_t witness);
  const ruby::Method* add(uint64_t witness, ruby::Method method);

 private:
  using Generation = absl::flat_hash_map<uint64_t, std::unique_ptr<ruby::Method>>;

  size_t limit_;
  size_t recent_bytes_ = 0;
  Generation recent_, older_;
};

}  // namespace rbpf::resolve
