// Gives a FakeRuby a Ractor with four threads: the main one, the GVL's holder, one in its queue and one that is parked.
#pragma once

#include "fake_ruby.h"
#include "rbpf/ruby/threads.h"

namespace rbpf::ruby {

struct FakeThreads {
  explicit FakeThreads(FakeRuby& ruby) {
    const Layout& layout = ruby.vm.layout();
    const uint64_t vm = ruby.vm.walk.vm;
    const uint64_t ractor = ruby.allocate(1024);
    for (pid_t i = 0; i < 4; ++i) {
      const uint64_t thread = threads.emplace_back(ruby.allocate(512));
      ruby.put(thread + layout.walk.thread_vm, vm);
      ruby.put(thread + layout.walk.thread_ractor, ractor);
      if (i == 3) continue;
      const uint64_t native = ruby.allocate(64);
      const uint64_t pthread = ruby.allocate(1024);
      ruby.put(thread + layout.thread_native, native);
      ruby.put(native + layout.native_pthread, pthread);
      ruby.put<pid_t>(pthread + 720, 100 + i);
    }
    const auto link = [&](const std::vector<uint64_t>& ring) {
      for (size_t i = 0; i < ring.size(); ++i) {
        ruby.put(ring[i], ring[(i + 1) % ring.size()]);
        ruby.put(ring[(i + 1) % ring.size()] + 8, ring[i]);
        nodes.push_back(ring[i]);
      }
    };
    // The offsets in the Ractor are those of a real 3.4.
    link({vm + 8, ractor + 432});
    link({ractor + 256, threads[0], threads[1], threads[2], threads[3]});
    link({ractor + 344, threads[2] + 56});
    ruby.put(ractor + 328, threads[1]);
    ruby.put(vm + layout.vm_main_thread, threads[0]);
    locate_threads(ruby.vm, ruby);
  }

  std::vector<uint64_t> threads, nodes;
};

}  // namespace rbpf::ruby
