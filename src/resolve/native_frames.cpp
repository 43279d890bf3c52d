#include "rbpf/resolve/native_frames.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include "rbpf/base/log.h"

namespace rbpf::resolve {
namespace {

constexpr size_t max_symbol_bytes = 64 << 20;
constexpr size_t max_places = 100'000;

native::KernelSymbols read_kernel_symbols() {
  std::ifstream list("/proc/kallsyms");
  native::KernelSymbols symbols(list);
  if (symbols.empty()) {
    log::warn(
        "/proc/kallsyms shows no addresses, so the kernel's frames have no names; give rbpf CAP_SYSLOG and that file");
  }
  return symbols;
}

std::set<std::string> read_modules() {
  std::ifstream list("/proc/modules");
  std::set<std::string> modules;
  for (std::string line; std::getline(list, line);) {
    modules.insert(line.substr(0, line.find(' ')) + line.substr(std::min(line.rfind(" 0x"), line.size())));
  }
  return modules;
}

}  // namespace

NativeFrames::NativeFrames(targets::Registry& registry, const std::shared_ptr<probe::UnwindTables>& tables)
    : tables_(tables), spaces_(registry, tables), modules_(read_modules()), kernel_symbols_(read_kernel_symbols()) {}

void NativeFrames::sweep() {
  spaces_.sweep();
  if (modules_.empty() || std::ranges::includes(read_modules(), modules_)) return;
  modules_.clear();
  kernel_symbols_.forget_modules();
  kernel_frames_.clear();
}

void NativeFrames::prepare(const targets::Registry& registry) {
  using namespace std::chrono_literals;
  std::vector<const targets::Target*> rubies;
  for (const auto& [id, target] : registry.all()) rubies.push_back(&target);
  // A parent goes first, so that its forks find their files open.
  std::ranges::sort(rubies, {}, [](auto* target) { return target->announcement.start_ns; });
  for (const targets::Target* target : rubies) spaces_.greet(*target);
  const Clock::time_point limit = Clock::now() + 3s;
  for (Clock::time_point next; (next = spaces_.tend()) < limit;) std::this_thread::sleep_until(next);
}

void NativeFrames::open(profile::Profile& profile) {
  profile_ = &profile;
  name_bytes_ = 0;
  unwinds_ = partial_unwinds_ = failed_unwinds_ = 0;
  places_.clear();
  kernel_frames_.clear();
  for (Lane& lane : lanes_) {
    lane.addresses.clear();
    lane.insertions.clear();
  }
}

NativeFrames::Lane& NativeFrames::lane_at(size_t index) {
  if (index >= lanes_.size()) lanes_.resize(index + 1);
  return lanes_[index];
}

void NativeFrames::update(const probe::RawNativeStack& stack) {
  Lane& lane = lane_at(stack.header.lane);
  lane.header = stack.header;
  lane.received.assign(stack.addresses.begin(), stack.addresses.end());
}

size_t NativeFrames::weave(const walk_sample& sample, const targets::Target& target,
                           std::span<const native::RubyFrame> ruby, bool is_whole) {
  Lane& lane = lane_at(sample.lane);
  // A thread that was read from user space has no machine stack.
  const bool has_stack = lane.header.time_ns == sample.time_ns;
  const bool has_user_stack = has_stack && lane.header.outcome != NATIVE_NO_USER_STACK;
  if (has_user_stack) identify(lane, target);
  insertions_.clear();
  if (has_user_stack) add_user_frames(lane, ruby, is_whole);
  if (has_stack) add_kernel_frames(lane, ruby.size());

  const auto [before, now] = std::ranges::mismatch(lane.insertions, insertions_);
  const size_t same = std::min(before == lane.insertions.end() ? ruby.size() : before->ruby_depth,
                               now == insertions_.end() ? ruby.size() : now->ruby_depth);
  std::swap(lane.insertions, insertions_);
  return same;
}

void NativeFrames::identify(Lane& lane, const targets::Target& target) {
  const native_sample& header = lane.header;
  const AddressSpace* space = spaces_.of(target, header.time_ns);
  auto fresh = std::span(lane.received).subspan(header.kernel_count, space ? header.user_count : 0);
  // What is mapped there now need not be what was.
  const bool ends_in_doubt = header.outcome == NATIVE_REPLACED || header.outcome == NATIVE_UNMAPPED;
  // The kernel cannot tell when a file that was never read is replaced.
  const native::Library* last =
      header.outcome == NATIVE_STUCK && !fresh.empty() ? space->library_at(fresh.back()) : nullptr;
  if (ends_in_doubt || (last && last->mapping.is_file() && !last->binary)) {
    spaces_.review(target, header.time_ns, header.outcome == NATIVE_REPLACED);
  }
  if (ends_in_doubt && !fresh.empty()) fresh = fresh.first(fresh.size() - 1);
  if (!space) lane.header.outcome = NATIVE_REPLACED;

  if (space && std::exchange(lane.space, space->in_kernel.read_ns) != space->in_kernel.read_ns) lane.addresses.clear();
  const auto [kept, first_new] =
      std::mismatch(lane.addresses.begin(), lane.addresses.end(), fresh.rbegin(), fresh.rend());
  lane.addresses.erase(kept, lane.addresses.end());
  lane.machine.resize(lane.addresses.size());
  lane.ids.resize(lane.addresses.size());
  for (auto address = first_new; address != fresh.rend(); ++address) {
    const Place place = place_of(*space, *address);
    lane.addresses.push_back(*address);
    lane.machine.push_back(place.frame);
    lane.ids.push_back(place.id);
  }
}

void NativeFrames::add_user_frames(Lane& lane, std::span<const native::RubyFrame> ruby, bool is_whole) {
  const size_t below = std::min<size_t>(lane.header.fiber_depth, ruby.size());
  const native::Fit fit =
      native::weave({ruby.subspan(below), lane.machine, is_whole, lane.header.outcome == NATIVE_COMPLETE}, placements_);
  ++unwinds_;
  partial_unwinds_ += fit == native::Fit::leaf_only ? 1 : 0;
  if (fit == native::Fit::detached) {
    ++failed_unwinds_;
    insertions_.push_back({ruby.size(), profile_->intern_synthetic("(unknown native code)")});
  }
  for (const auto [index, depth] : placements_) {
    if (const auto& id = lane.ids[index]) insertions_.push_back({below + depth, *id});
  }
}

void NativeFrames::add_kernel_frames(const Lane& lane, size_t ruby_depth) {
  for (size_t i = lane.header.kernel_count; i-- > 0;) {
    // All but the first are return addresses, and a call can be a function's last instruction.
    const Insertion insertion{ruby_depth, kernel_frame(lane.received[i] - (i > 0 ? 1 : 0))};
    const bool repeats = !insertions_.empty() && insertions_.back() == insertion;
    if (!repeats || !kernel_symbols_.empty()) insertions_.push_back(insertion);
  }
}

Stack NativeFrames::push_after(size_t ruby_depth, Stack stack, uint32_t lane_index) {
  const auto& insertions = lane_at(lane_index).insertions;
  auto next = std::ranges::lower_bound(insertions, ruby_depth, {}, &Insertion::ruby_depth);
  for (; next != insertions.end() && next->ruby_depth == ruby_depth; ++next) {
    stack.id = profile_->push(stack.id, next->id);
    ++stack.depth;
  }
  return stack;
}

NativeFrames::Place NativeFrames::place_of(const AddressSpace& space, uint64_t address) {
  if (places_.size() > max_places) places_.clear();
  const auto [entry, is_new] =
      places_.try_emplace({space.in_kernel.read_ns, address}, Place{{0, native::Role::dispatch}});
  const native::Library* library = is_new ? space.library_at(address) : nullptr;
  if (library) {
    const native::Library::Function function = library->function_at(address);
    entry->second.frame = {function.start, function.role};
    if (function.role == native::Role::work) entry->second.id = intern(*library, function.name, address);
  }
  return entry->second;
}

profile::FrameId NativeFrames::intern(const native::Library& library, std::string_view name, uint64_t address) {
  profile::Profile& profile = *profile_;
  if (name_bytes_ > max_symbol_bytes) return profile.intern_synthetic("(unknown native code)");
  const size_t known_strings = profile.strings.size();
  const os::CodeMapping& code = library.mapping;
  const profile::MappingId mapping = profile.mappings.intern(
      {profile.intern(library.path()), profile.intern(library.binary ? library.binary->build_id : ""),
       code.start - library.bias, code.end - library.bias, code.offset});
  const profile::FunctionId function =
      profile.functions.intern({profile.intern(name), profile.intern(library.name()), 0, mapping});
  if (profile.strings.size() > known_strings) name_bytes_ += name.size();
  return profile.frames.intern({function, 0, static_cast<uint32_t>(address - code.start)});
}

// No address of the kernel's goes into a profile, where it would give away the kernel's place in memory.
profile::FrameId NativeFrames::kernel_frame(uint64_t address) {
  if (const auto known = kernel_frames_.find(address); known != kernel_frames_.end()) return known->second;
  const std::string_view name = kernel_symbols_.at(address);
  const profile::FunctionId function = profile_->intern_function(
      name.empty() ? "(kernel)" : native::readable_name(name), "", 0, profile::kernel_mapping);
  return kernel_frames_[address] = profile_->frames.intern({function, 0});
}

std::map<std::string, int64_t> NativeFrames::stats() const {
  return {{"native_unwinds", unwinds_},
          {"partial_native_unwinds", partial_unwinds_},
          {"failed_native_unwinds", failed_unwinds_}};
}

}  // namespace rbpf::resolve
