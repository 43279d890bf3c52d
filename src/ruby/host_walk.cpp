#include "rbpf/ruby/host_walk.h"

#include <algorithm>

#include "rbpf/base/clock.h"
#include "rbpf/walk/tags.h"
#include "rbpf/walk/thread.h"

namespace rbpf::ruby {

struct HostWalk::State : walker {
  bool emit(const void* records) const { return owner->receive(walk_sample_at(records)); }

  HostWalk* owner;
  mutable std::array<walk_bucket, 2048> buckets;
};

HostWalk::HostWalk(uint32_t max_depth, std::span<const walk_tag> tags) : state_(std::make_unique<State>()) {
  state_->owner = this;
  state_->max_depth = max_depth;
  std::ranges::copy(tags, state_->tags);
}

HostWalk::~HostWalk() = default;

const HostWalk::Stack& HostWalk::take(const Vm& vm, const os::Memory& memory, uint64_t process, uint64_t ec,
                                      bool holds_gvl, std::span<const walk_mark> marks) {
  walker* w = state_.get();
  w->view = {vm.layout().walk, &memory};
  w->vm = vm.walk;
  std::ranges::copy(marks, w->vm.marks);
  // A thread lets go of the GVL only with its innermost frame whole and its pc written, under a JIT too.
  if (!holds_gvl) w->vm.zjit_entry = w->view.layout.frame_jit_return = w->view.layout.leaf_may_be_stale = 0;
  w->sample.process = process;
  w->sample.time_ns = now_ns();
  walk_begin(w, WALK_OUTSIDE_RUBY);
  walk_context(reinterpret_cast<uint64_t>(w), ec);
  walk_note_tags(reinterpret_cast<uint64_t>(w));
  walk_flush(w, WALK_SAMPLE);

  stack_.header = w->sample;
  stack_.header.kept = 0;
  stack_.header.count = stack_.frames.size();
  if (!holds_gvl) stack_.header.gc_activity = WALK_NO_GC;
  if (!w->has_name) stack_.header.thread_name[0] = '\0';
  return stack_;
}

bool HostWalk::receive(const walk_raw_sample& sample) {
  walk_apply(sample, stack_.frames);
  stack_.notes.assign(sample.notes.begin(), sample.notes.end());
  return true;
}

}  // namespace rbpf::ruby

using State = rbpf::ruby::HostWalk::State;

walker* walker_of(uint64_t handle) { return reinterpret_cast<walker*>(handle); }

walk_bucket* walk_bucket_of(const walker* w, uint64_t hash) {
  auto& buckets = static_cast<const State*>(w)->buckets;
  return &buckets[hash % buckets.size()];
}

long walk_emit(walker* w, void* records, uint64_t /*size*/) { return static_cast<State*>(w)->emit(records) ? 0 : -1; }
