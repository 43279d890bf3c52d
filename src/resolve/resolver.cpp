#include "rbpf/resolve/resolver.h"

#include <algorithm>

#include "rbpf/base/clock.h"
#include "rbpf/resolve/native_frames.h"
#include "rbpf/walk/witness.h"

namespace rbpf::resolve {
namespace {

// A target can invent names and stacks without end. A day of a Rails server stays far below these.
constexpr size_t max_name_bytes = 256 << 20;
constexpr size_t max_stacks = 32 << 20;

}  // namespace

void Resolver::open(profile::Profile& profile) {
  profile_ = &profile;
  frames_.clear();
  name_bytes_ = 0;
  for (Lane& lane : lanes_) lane.prefixes.clear();
  if (native_) native_->open(profile);
}

void Resolver::update(const probe::RawSample& sample) {
  if (sample.header.lane >= lanes_.size()) lanes_.resize(sample.header.lane + 1);
  Lane& lane = lanes_[sample.header.lane];
  walk_apply(sample, lane.frames);
  lane.prefixes.resize(std::min<size_t>(lane.prefixes.size(), sample.header.kept));
  lane.outline.resize(std::min<size_t>(lane.outline.size(), sample.header.kept));
}

Stack Resolver::stack_of(const walk_sample& sample, targets::Target& target) {
  if (profile_->stacks.size() > max_stacks) {
    return {profile_->push({}, profile_->intern_synthetic("(unresolved)")), 1, 1};
  }
  Lane& lane = lanes_[sample.lane];
  if (native_) weave(lane, sample, target);
  Stack stack = lane.prefixes.empty() ? Stack{} : lane.prefixes.back();
  for (size_t i = lane.prefixes.size(); i < lane.frames.size(); ++i) {
    const walk_frame& frame = lane.frames[i];
    const auto known = frame.witness > WALK_TRUNCATED ? frame_of(frame, sample, target) : std::nullopt;
    if (native_) stack = native_->push_after(i, stack, sample.lane);
    stack = push_frame(*profile_, stack, frame.witness, known);
    if (known && known->landmark) stack.landmark_depths[*known->landmark] = i + 1;
    // A frame that could not be read gets another try with the next sample.
    if (!stack.unresolved) lane.prefixes.push_back(stack);
  }
  return stack;
}

void Resolver::weave(Lane& lane, const walk_sample& sample, targets::Target& target) {
  for (size_t i = lane.outline.size(); i < lane.frames.size(); ++i) {
    const walk_frame& frame = lane.frames[i];
    const auto known = frame.iseq || frame.witness <= WALK_TRUNCATED ? std::nullopt : frame_of(frame, sample, target);
    // Even unread it is a C method, whose function is none of the machine's.
    const uint64_t function = known && known->c_function ? known->c_function : UINT64_MAX;
    lane.outline.push_back({frame.iseq ? 0 : function, (frame.pc & WALK_ENTRY_MARK) != 0});
  }
  const bool is_whole = std::ranges::all_of(lane.frames, [](auto& frame) { return frame.witness > WALK_TRUNCATED; });
  lane.prefixes.resize(std::min(lane.prefixes.size(), native_->weave(sample, target, lane.outline, is_whole)));
}

Stack Resolver::with_native_leaf(Stack stack, const walk_sample& sample) {
  if (!native_ || profile_->stacks.size() > max_stacks) return stack;
  return native_->push_after(lanes_[sample.lane].frames.size(), stack, sample.lane);
}

std::optional<KnownFrame> Resolver::frame_of(const walk_frame& frame, const walk_sample& sample,
                                             targets::Target& target) {
  // A witness is a hash already, and one that the target cannot predict.
  const uint64_t witness = shared_witness(frame.witness, target);
  const uint64_t pc = frame.pc & ~uint64_t{WALK_ENTRY_MARK};
  const uint64_t key = witness + pc;
  if (const auto found = frames_.find(key); found != frames_.end()) return found->second;

  const ruby::Method* method = methods_.find(witness);
  if (!method) {
    std::optional<ruby::Method> fresh = target.recognize({frame, target.id(), sample.gc_epoch}, style_);
    if (!fresh) return std::nullopt;
    ++methods_read_;
    bequeath(frame, *fresh, target);
    method = methods_.add(frame.witness, std::move(*fresh));
  }
  if (name_bytes_ > max_name_bytes) return std::nullopt;
  const size_t known_strings = profile_->strings.size();
  const KnownFrame known = intern_frame(*profile_, *method, pc);
  if (profile_->strings.size() > known_strings) name_bytes_ += method->name.size() + method->file.size();
  if (frames_.size() > 100'000) frames_.clear();
  return frames_[key] = known;
}

void Resolver::mark(size_t landmark, const Stack& stack, const walk_sample& sample, targets::Target& target) {
  const walk_frame& frame = lanes_[sample.lane].frames[stack.landmark_depths[landmark] - 1];
  if (const ruby::Method* method = methods_.find(shared_witness(frame.witness, target))) {
    registry_.mark(target, landmark, ruby::mark_of(*method, ruby::landmarks[landmark]));
  }
}

std::string_view Resolver::name_of(walk_class seen, targets::Target& target) {
  if (!seen.witness) return {};
  if (const ruby::Method* known = methods_.find(shared_witness(seen.witness, target))) return known->name;
  std::optional<std::string> name =
      target.inspect([seen, id = target.id()](const ruby::Vm& vm, const os::Memory& memory) {
        return ruby::recognize(vm, memory, seen, id);
      });
  return name ? methods_.add(seen.witness, {.name = std::move(*name)})->name : std::string_view();
}

// A witness means one thing throughout a process's history, and a fork's history begins with its parent's. After the
// fork the two may make different methods with the same hash, so only what was known before it counts.
uint64_t Resolver::shared_witness(uint64_t witness, const targets::Target& target) {
  if (!target.is_fork()) return witness;
  const uint64_t in_parent = walk_sign_over(witness, target.id(), target.parent);
  return methods_.find(in_parent, time_at(target.announcement.start_ns)) ? in_parent : witness;
}

// A server's master runs little of the code that its workers do, so it is asked, for the sake of the workers to come.
void Resolver::bequeath(walk_frame frame, const ruby::Method& method, const targets::Target& target) {
  targets::Target* parent = registry_.find(target.parent);
  if (!parent || !parent->vm || !target.vm || parent->vm->walk.vm != target.vm->walk.vm) return;
  frame.witness = walk_sign_over(frame.witness, target.id(), parent->id());
  if (methods_.find(frame.witness)) return;
  const auto in_parent = parent->recognize({frame, parent->id(), std::nullopt}, style_);
  if (in_parent == method) methods_.add(frame.witness, method);
}

}  // namespace rbpf::resolve
