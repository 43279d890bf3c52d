// A read of a target can block for ever: its page may belong to a file system that the target itself serves. Handing
// each read to another thread would cost more than all the rest of a sample. So the event loop reads for itself, and
// if it gets stuck, another thread takes the loop over.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace rbpf::watchdog {

/// Set while a call into some target is under way. Whoever finds it set knows that the call is stuck.
using Flag = std::shared_ptr<std::atomic<bool>>;

/// Runs `loop` to its end on another thread, and passes on what it throws. If a guarded call is stuck for about a
/// second, that thread is abandoned and `loop` is called afresh, so its state must be whole at each such call.
void run(const std::function<void()>& loop);

/// Makes a call that may block. It must own all that it uses, since it may end long after the loop has moved on.
/// On a thread that was abandoned meanwhile, this throws something that only run() catches.
void guard(Flag busy, const std::function<void()>& call);

}  // namespace rbpf::watchdog
