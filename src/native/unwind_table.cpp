#include "rbpf/native/unwind_table.h"

#include <algorithm>

#include "call_frames.h"

namespace rbpf::native {
namespace {

/// Of two functions that overlap, the first found at the lower address stands.
UnwindTable tabulate(CallFrames frames) {
  std::ranges::stable_sort(frames.functions, {}, [](const auto& function) { return function.range.start; });
  UnwindTable table{.rows = {{}}};
  table.rows.reserve(frames.rows.size() + frames.functions.size() + 1);
  table.functions.reserve(frames.functions.size());
  const auto add = [&](const native_row& row) {
    if (table.rows.back().address == row.address) table.rows.pop_back();
    if (!is_same(table.rows.back().rule, row.rule)) table.rows.push_back(row);
  };
  for (const auto& [range, first_row, end_row] : frames.functions) {
    if (!table.functions.empty() && range.start < table.functions.back().end) continue;
    table.functions.push_back(range);
    std::for_each(frames.rows.begin() + first_row, frames.rows.begin() + end_row, add);
    add({range.end, {}});
  }
  return table;
}

void add_function(CallFrames& frames, uint64_t start, uint64_t size, native_rule rule) {
  if (start == 0 || size == 0 || start > UINT32_MAX || size > UINT32_MAX - start) return;
  const Range range{static_cast<uint32_t>(start), static_cast<uint32_t>(start + size)};
  const auto row = static_cast<uint32_t>(frames.rows.size());
  frames.functions.push_back({range, row, row + 1});
  frames.rows.push_back({range.start, rule});
}

CallFrames call_frames_of(const os::ElfFile& file) {
  if (const auto section = file.section(".eh_frame")) {
    return parse_call_frames(file.contents(*section), section->sh_addr, file.machine());
  }
  // Without section headers, the index that the C++ runtime uses leads there: by a signed 32-bit distance, as a rule.
  const auto index = std::ranges::find(file.segments(), uint32_t{PT_GNU_EH_FRAME}, &os::ElfFile::Segment::type);
  const std::string header = index == file.segments().end() ? "" : file.bytes(index->address, 8);
  if (header.size() < 8 || !header.starts_with("\x01\x1b")) return {};
  int32_t distance = 0;
  header.copy(reinterpret_cast<char*>(&distance), 4, 4);
  const uint64_t address = index->address + 4 + distance;
  return parse_call_frames(file.bytes(address, 32 << 20), address, file.machine());
}

}  // namespace

std::optional<Range> range_at(const std::vector<Range>& ranges, uint64_t address) {
  const auto found = std::ranges::upper_bound(ranges, address, {}, &Range::end);
  return found != ranges.end() && found->contains(address) ? std::optional(*found) : std::nullopt;
}

UnwindTable UnwindTable::parse(std::string_view eh_frame, uint64_t address, uint16_t machine) {
  return tabulate(parse_call_frames(eh_frame, address, machine));
}

UnwindTable UnwindTable::read(const os::ElfFile& file) {
  CallFrames frames = call_frames_of(file);
  const bool is_arm = file.machine() == EM_AARCH64;
  const native_rule jump = is_arm ? native_rule{NATIVE_FROM_SP} : native_rule{NATIVE_FROM_SP, 1, NATIVE_SAME, -1};
  for (const std::string_view name : {".plt", ".plt.got", ".plt.sec"}) {
    const bool pushes = name == ".plt" && !is_arm;
    const auto stubs = file.section(name);
    if (stubs) add_function(frames, stubs->sh_addr, stubs->sh_size, pushes ? native_rule{NATIVE_PLT} : jump);
  }
  // arm64's vDSO puts an instruction before it, for a return address less one to fall on.
  if (const auto start = file.exported("__kernel_rt_sigreturn")) add_function(frames, *start - 4, 12, {NATIVE_SIGNAL});
  return tabulate(std::move(frames));
}

}  // namespace rbpf::native
