#include "rbpf/ruby/line_table.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace rbpf::ruby {
namespace {

// About 300,000 lines in one method or file body.
constexpr uint32_t max_words = 1 << 21;

/// CRuby's succinct index: how many entries start at or before a position.
class RankIndex {
 public:
  bool read(const os::Memory& memory, uint64_t address, uint32_t positions) {
    const uint32_t blocks = positions > direct_positions ? (positions - direct_positions + 511) / 512 : 0;
    words_.resize((std::min(positions, direct_positions) + 8) / 9 + block_words * blocks);
    return memory.read(address, words_.data(), words_.size() * 8);
  }

  uint64_t rank(uint32_t position) const {
    if (position < direct_positions) return words_[position / 9] >> position % 9 * 7 & 0x7f;
    const uint32_t bit = position - direct_positions;
    const uint64_t* block = &words_[direct_positions / 9 + bit / 512 * block_words];
    const uint32_t word = bit % 512 / 64;
    const uint64_t before_word = word == 0 ? 0 : block[1] >> (word - 1) * 9 & 0x1ff;
    return static_cast<uint32_t>(block[0]) + before_word + std::popcount(block[2 + word] << (63 - bit % 64));
  }

 private:
  static constexpr uint32_t direct_positions = 54;
  static constexpr uint32_t block_words = 10;
  std::vector<uint64_t> words_;
};

}  // namespace

LineTable::LineTable(const Layout& layout, const os::Memory& memory, uint64_t body)
    : bytecode_(memory.get(body + layout.walk.body_bytecode)),
      size_(memory.get<uint32_t>(body + layout.walk.body_size)) {
  const auto count = memory.get<uint32_t>(body + layout.body_line_count);
  if (count == 0 || count > size_ || size_ > max_words) return;
  std::vector<char> entries(size_t{count} * layout.line_entry_size);
  RankIndex index;
  if (!memory.read(memory.get(body + layout.body_lines), entries.data(), entries.size()) ||
      (count > 1 && !index.read(memory, memory.get(body + layout.body_line_index), size_))) {
    return;
  }
  std::vector<Run> runs;
  for (uint32_t position = 0; position < size_; ++position) {
    const uint64_t entry = count == 1 ? 0 : index.rank(position) - 1;
    if (entry >= count) return;
    int32_t line = 0;
    std::memcpy(&line, &entries[entry * layout.line_entry_size], sizeof line);
    if (runs.empty() || runs.back().line != line) runs.push_back({position, line});
  }
  runs_.assign(runs.begin(), runs.end());
}

int32_t LineTable::line_at(uint64_t pc) const {
  if (empty() || !covers(pc)) return 0;
  // The pc has already moved past the instruction.
  const uint64_t position = std::max<uint64_t>((pc - bytecode_) / 8, 1) - 1;
  return std::prev(std::ranges::upper_bound(runs_, position, {}, &Run::position))->line;
}

}  // namespace rbpf::ruby
