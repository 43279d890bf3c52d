#pragma once

#include <absl/hash/hash.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace rbpf::profile {

template <typename Id>
constexpr size_t index_of(Id id) {
  return static_cast<size_t>(id);
}

/// Stores each distinct row once. Ids count up from 0 in order of arrival.
///
/// The index holds 32 bits a row where a hash map would hold the row again, which halves a large profile's memory.
template <typename Id, typename Row>
class Table {
 public:
  Id intern(const Row& row) {
    if (rows_.size() * 4 >= slots_.size() * 3) grow();
    const size_t hash = absl::Hash<Row>()(row);
    uint32_t& slot = slots_[position_of(row, hash)];
    if (slot == vacant) {
      rows_.push_back(row);
      slot = fingerprint(hash) | static_cast<uint32_t>(rows_.size());
    }
    return static_cast<Id>((slot & mask()) - 1);
  }

  std::optional<Id> find(const Row& row) const {
    const uint32_t slot = rows_.empty() ? vacant : slots_[position_of(row, absl::Hash<Row>()(row))];
    if (slot == vacant) return std::nullopt;
    return static_cast<Id>((slot & mask()) - 1);
  }

  const Row& operator[](Id id) const { return rows_[index_of(id)]; }
  size_t size() const { return rows_.size(); }
  auto begin() const { return rows_.begin(); }
  auto end() const { return rows_.end(); }

 private:
  // A slot's low bits are a row's id plus one. The bits left over come from its hash, and spare most visits to rows_.
  static constexpr uint32_t vacant = 0;
  uint32_t mask() const { return static_cast<uint32_t>(slots_.size() - 1); }
  uint32_t fingerprint(size_t hash) const { return static_cast<uint32_t>(hash >> 32) & ~mask(); }

  size_t position_of(const Row& row, size_t hash) const {
    for (size_t position = hash & mask();; position = (position + 1) & mask()) {
      const uint32_t slot = slots_[position];
      if (slot == vacant) return position;
      if ((slot & ~mask()) == fingerprint(hash) && rows_[(slot & mask()) - 1] == row) return position;
    }
  }

  void grow() {
    const size_t size = std::max<size_t>(16, slots_.size() * 2);
    slots_ = std::vector<uint32_t>();  // Frees the old index before the new one is made.
    slots_.resize(size);
    for (uint32_t count = 0; const Row& row : rows_) {
      const size_t hash = absl::Hash<Row>()(row);
      slots_[position_of(row, hash)] = fingerprint(hash) | ++count;
    }
  }

  std::vector<Row> rows_;
  std::vector<uint32_t> slots_;
};

/// A value for each row of a Table.
template <typename Id, typename Value>
class Column {
 public:
  Column() = default;
  template <typename Row>
  explicit Column(const Table<Id, Row>& table, const Value& initial = {}) : values_(table.size(), initial) {}

  decltype(auto) operator[](Id id) { return values_[index_of(id)]; }
  decltype(auto) operator[](Id id) const { return values_[index_of(id)]; }
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }

 private:
  std::vector<Value> values_;
};

/// Calls `visit(id, row)` for each row, in order of id.
template <typename Id, typename Row, typename Visit>
void for_each_row(const Table<Id, Row>& table, Visit visit) {
  for (size_t i = 0; i < table.size(); ++i) visit(static_cast<Id>(i), table[static_cast<Id>(i)]);
}

}  // namespace rbpf::profile
