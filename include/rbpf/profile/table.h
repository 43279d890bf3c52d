#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <vector>

namespace rbpf::profile {

template <typename Id>
constexpr size_t index_of(Id id) {
  return static_cast<size_t>(id);
}

/// Stores each distinct row once. Ids count up from 0 in order of arrival.
template <typename Id, typename Row>
class Table {
 public:
  Id intern(const Row& row) {
    const auto [entry, is_new] = ids_.try_emplace(row, static_cast<Id>(rows_.size()));
    if (is_new) rows_.push_back(row);
    return entry->second;
  }

  const Row& operator[](Id id) const { return rows_[index_of(id)]; }
  size_t size() const { return rows_.size(); }
  auto begin() const { return rows_.begin(); }
  auto end() const { return rows_.end(); }

 private:
  std::vector<Row> rows_;
  absl::flat_hash_map<Row, Id> ids_;
};

}  // namespace rbpf::profile
