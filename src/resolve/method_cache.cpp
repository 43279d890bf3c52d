#include "rbpf/resolve/method_cache.h"

namespace rbpf::resolve {

const ruby::Method* MethodCache::find(uint64_t witness) {
  if (const auto found = recent_.find(witness); found != recent_.end()) return found->second.get();
  const auto node = older_.extract(witness);
  return node ? add(witness, std::move(*node.mapped())) : nullptr;
}

const ruby::Method* MethodCache::add(uint64_t witness, ruby::Method method) {
  if (recent_bytes_ > limit_) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_bytes_ += sizeof method + method.name.size() + method.file.size() + method.lines.bytes();
  return (recent_[witness] = std::make_unique<ruby::Method>(std::move(method))).get();
}

}  // namespace rbpf::resolve
