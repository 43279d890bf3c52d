#include "rbpf/ruby/probe_points.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "rbpf/ruby/machine_code.h"
#include "rbpf/ruby/threads.h"

namespace rbpf::ruby {
namespace {

constexpr std::string_view report_build =
    "use a build with optimization, or report its `ruby -v` and configure options";

std::vector<Access> scan(const os::ElfFile& file, uint64_t address, size_t size) {
  return scan_accesses(file.machine(), file.bytes(address, size), address);
}

/// The functions up to three calls away. Where each ends is unknown, so its neighbours' calls come too.
std::set<uint64_t> functions_below(const os::ElfFile& file, uint64_t root) {
  constexpr size_t max_functions = 1024;
  std::set<uint64_t> found{root};
  std::vector<uint64_t> callers{root};
  for (const size_t size : {128, 512, 768}) {
    for (const uint64_t caller : std::exchange(callers, {})) {
      for (const Access& access : scan(file, caller, size)) {
        if (access.kind == Access::call && found.size() < max_functions && found.insert(access.value).second) {
          callers.push_back(access.value);
        }
      }
    }
  }
  return found;
}

/// What `ruby --debug` prints of each raise.
bool is_raise_message(std::string_view text) {
  return text.starts_with("Exception `%") || text.starts_with("Exception '%");
}

constexpr uint32_t slot_size_of(int pool) { return 40U << pool; }

/// The pools are an array in the objspace, and each begins with its slots' size.
std::vector<uint64_t> find_counters(const Vm& vm, const os::Memory& memory) {
  const Layout& layout = vm.layout();
  if (layout.objspace_allocated) return {static_cast<uint64_t>(layout.objspace_allocated)};
  for (uint64_t first = 16; first < 256; first += 8) {
    for (uint64_t stride = 64; stride < 512; stride += 8) {
      std::vector<uint64_t> counters;
      for (int pool = 0; pool < layout.pool_count; ++pool) {
        if (memory.get<uint16_t>(vm.walk.objspace + first + pool * stride) != slot_size_of(pool)) break;
        counters.push_back(first + pool * stride + layout.pool_allocated);
      }
      if (std::ssize(counters) == layout.pool_count) return counters;
    }
  }
  return {};
}

/// A Ractor's allocator follows its $stderr, whose place differs from build to build.
uint64_t find_stderr(const os::ElfFile& file) {
  for (const Access& access : scan(file, file.exported("rb_ractor_stderr").value_or(0), 256)) {
    if (access.kind != Access::call && access.value >= 256 && access.value < 2048) return access.value;
  }
  return 0;
}

}  // namespace

uint64_t find_raise_point(const os::ElfFile& file, const std::function<uint64_t(uint64_t)>& size_of_function) {
  const uint64_t raise = file.exported("rb_exc_raise").value_or(0);
  const std::set<uint64_t> functions = functions_below(file, raise);
  // It comes from the same source file, so the nearest are tried first.
  std::vector<uint64_t> candidates(functions.begin(), functions.end());
  std::ranges::sort(candidates, {},
                    [&](uint64_t address) { return std::max(address, raise) - std::min(address, raise); });
  candidates.resize(std::min<size_t>(candidates.size(), 64));
  for (const uint64_t start : candidates) {
    // A breakpoint anywhere but at the start of this very function would count something else, or break an instruction.
    const uint64_t size = file.code_offset(start) ? std::min<uint64_t>(size_of_function(start), 4096) : 0;
    for (const Access& access : scan(file, start, size)) {
      if (access.kind == Access::address && is_raise_message(file.bytes(access.value, 16))) return start;
    }
  }
  throw Unsupported("the function that raises cannot be found in this build of Ruby", report_build);
}

Allocators::Allocators(const Vm& vm, const os::ElfFile& file, const os::Memory& memory) {
  if (!vm.layout().pool_count) {
    throw Unsupported(fmt::format("Ruby {} has no allocator that rbpf can watch", vm.image->version),
                      "use Ruby 3.1 or later, or another mode");
  }
  const uint64_t stream = find_stderr(file);
  ractor_cache_ = stream + vm.layout().cache_after_stderr;
  counters_ = find_counters(vm, os::CachedMemory(memory));
  const auto is_sound = [&](const Pool& pool) {
    const uint64_t page = memory.get(pool.page);
    return !page || memory.get<uint16_t>(page) == pool.slot_size;
  };
  // A page may be freed between two reads.
  for (int attempt = 0; attempt < 4 && stream && !counters_.empty(); ++attempt) {
    const std::optional<State> state = read(vm, memory);
    // Booting takes thousands of objects.
    if (state && state->counts[0] > 1000 && std::ranges::all_of(state->pools, is_sound)) return;
  }
  throw Unsupported(fmt::format("the allocator of this Ruby {} is not as rbpf knows it", vm.image->version),
                    report_build);
}

std::optional<Allocators::State> Allocators::read(const Vm& vm, const os::Memory& memory) const {
  constexpr size_t max_ractors = 32;
  const Layout& layout = vm.layout();
  const os::CachedMemory snapshot(memory);
  const std::vector<uint64_t> ractors = list_ractors(vm, snapshot, max_ractors);
  State state{.has_ractors = ractors.size() > 1};
  for (const uint64_t counter : counters_) {
    if (!snapshot.read(vm.walk.objspace + counter, &state.counts.emplace_back(), sizeof(uint64_t))) return std::nullopt;
  }
  for (const uint64_t ractor : ractors) {
    const uint64_t cache = layout.cache_is_pointer ? snapshot.get(ractor + ractor_cache_) : ractor + ractor_cache_;
    for (int pool = 0; pool < layout.pool_count && cache && cache % 8 == 0; ++pool) {
      const uint64_t page = cache + layout.cache_page + static_cast<uint64_t>(pool) * layout.cache_stride;
      state.pools.push_back({page, slot_size_of(pool), static_cast<uint32_t>(pool % counters_.size())});
    }
  }
  return state.pools.empty() ? std::nullopt : std::optional(state);
}

}  // namespace rbpf::ruby
