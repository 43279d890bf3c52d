#include "rbpf/resolve/method_cache.h"

namespace rbpf::resolve {

size_t MethodCache::MethodHash::operator()(const ruby::Method& method) const {
  return absl::HashOf(method.name, method.file, method.first_line, method.lines.bytecode());
}

const ruby::Method* MethodCache::find(uint64_t witness, Clock::time_point known_before) {
  if (const auto found = recent_.entries.find(witness); found != recent_.entries.end()) {
    return found->second.known_at < known_before ? found->second.method : nullptr;
  }
  const auto found = older_.entries.find(witness);
  if (found == older_.entries.end() || found->second.known_at >= known_before) return nullptr;
  return add(witness, *found->second.method, found->second.known_at);
}

const ruby::Method* MethodCache::add(uint64_t witness, ruby::Method method, Clock::time_point known_at) {
  if (recent_.bytes > limit_) older_ = std::exchange(recent_, {});
  const auto [stored, is_new] = recent_.methods.insert(std::move(method));
  if (is_new) recent_.bytes += sizeof *stored + stored->name.size() + stored->file.size() + stored->lines.bytes();
  // A hash table is about half empty.
  recent_.bytes += 2 * (sizeof witness + sizeof(Entry));
  recent_.entries.insert_or_assign(witness, Entry{&*stored, known_at});
  return &*stored;
}

}  // namespace rbpf::resolve
