// The kernel's walk, run on a FakeRuby.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fake_ruby.h"
#include "rbpf/ruby/host_walk.h"
#include "rbpf/ruby/method.h"

namespace rbpf::ruby {

struct HostSampler : HostWalk {
  explicit HostSampler(const FakeRuby& target, uint32_t max_depth = 2048) : HostWalk(max_depth), ruby(target) {}

  void take() {
    frames_sent = 0;
    stack = HostWalk::take(ruby.vm, ruby, 0x1234'5678'9abc'def1, ruby.ec, true);
  }

  bool receive(const walk_raw_sample& sample) override {
    frames_sent += sample.frames.size();
    return !ring_is_full && HostWalk::receive(sample);
  }

  /// "Foo#bar:2" for each frame of the last sample, root first, as read from the target now.
  std::vector<std::string> names() const {
    std::vector<std::string> result;
    const walk_sample& sample = stack.header;
    for (const walk_frame& frame : stack.frames) {
      const auto method = recognize(ruby.vm, ruby, {frame, sample.process, sample.gc_epoch}, NameStyle::backtrace);
      result.push_back(frame.witness == WALK_TRUNCATED ? "(truncated)"
                       : method ? method->name + ':' + std::to_string(method->lines.line_at(frame.pc))
                                : "(unresolved)");
    }
    return result;
  }

  const FakeRuby& ruby;
  Stack stack;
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
