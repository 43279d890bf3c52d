// The kernel's walk, compiled for the host and run on a FakeRuby. One source file of a program may include this.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fake_ruby.h"
#include "rbpf/ruby/method.h"
#include "rbpf/walk/thread.h"

namespace rbpf::ruby {

struct HostSampler : walker {
  explicit HostSampler(const FakeRuby& target) : walker{}, ruby(target) {}

  /// Takes a sample, and applies what is sent to `stack`.
  void take(uint64_t depth_limit = 2048) {
    view = {ruby.at(), static_cast<const os::Memory*>(&ruby)};
    vm = ruby.vm.walk;
    sample.process = 0x1234'5678'9abc'def1;
    max_depth = depth_limit;
    frames_sent = 0;
    walk_begin(this, WALK_OUTSIDE_RUBY);
    walk_context(reinterpret_cast<uint64_t>(static_cast<walker*>(this)), ruby.ec);
    walk_flush(this, WALK_SAMPLE);
  }

  /// "Foo#bar:2" for each frame of the last sample, root first, as read from the target now.
  std::vector<std::string> names() const {
    std::vector<std::string> result;
    for (const walk_frame& frame : stack) {
      const auto method = recognize(ruby.vm, ruby, {frame, sample.process, sample.gc_epoch}, NameStyle::backtrace);
      result.push_back(frame.witness == WALK_TRUNCATED ? "(truncated)"
                       : method ? method->name + ':' + std::to_string(method->lines.line_at(frame.pc))
                                : "(unresolved)");
    }
    return result;
  }

  const FakeRuby& ruby;
  std::vector<walk_bucket> buckets{64};
  std::vector<walk_frame> stack;
  size_t frames_sent = 0;
  bool ring_is_full = false;
};

/// <main> calls Shop#checkout, whose block calls Cart#total.
struct Shop : FakeRuby {
  Shop() {
    push(RUBY_EVAL_FRAME | RUBY_ENV_LOCAL, iseq("<main>", 7, {7, 8, 9}), 0);
    const uint64_t checkout = call(method(named_class("Shop"), "checkout"));
    push(RUBY_BLOCK_FRAME, iseq("block in checkout", RUBY_ISEQ_BLOCK, {4, 5}), checkout | 1);
    call(total = method(cart = named_class("Cart"), "total"));
  }

  uint64_t cart = 0;
  Code total{};
};

}  // namespace rbpf::ruby

// NOLINTBEGIN(misc-definitions-in-headers)
walker* walker_of(uint64_t handle) { return reinterpret_cast<walker*>(handle); }

walk_bucket* walk_bucket_of(const walker* w, uint64_t hash) {
  auto& buckets = static_cast<rbpf::ruby::HostSampler*>(const_cast<walker*>(w))->buckets;
  return &buckets[hash % buckets.size()];
}

long walk_emit(walker* w, void* /*records*/, uint64_t /*size*/) {
  auto& sampler = static_cast<rbpf::ruby::HostSampler&>(*w);
  if (sampler.ring_is_full) return -1;
  sampler.stack.resize(w->sample.kept);
  sampler.stack.insert(sampler.stack.end(), w->frames, w->frames + w->sample.count);
  sampler.frames_sent += w->sample.count;
  return 0;
}
// NOLINTEND(misc-definitions-in-headers)
