#include "rbpf/base/watchdog.h"

#include <future>
#include <thread>

namespace rbpf::watchdog {
namespace {

struct Abandoned {};

/// Counts entries to and exits from guarded calls, so it is odd during one. Whichever of the loop's thread and the
/// watchdog first moves it on from there decides whether that thread goes on.
using Progress = std::atomic<uint64_t>;
thread_local Progress* own_progress = nullptr;

}  // namespace

void run(const std::function<void()>& loop) {
  for (;;) {
    const auto progress = std::make_shared<Progress>(0);
    std::packaged_task<void()> task([progress, &loop] {
      own_progress = progress.get();
      loop();
    });
    std::future<void> done = task.get_future();
    std::thread thread(std::move(task));
    for (uint64_t seen = 0;; seen = *progress) {
      if (done.wait_for(std::chrono::milliseconds(700)) == std::future_status::ready) {
        thread.join();
        return done.get();
      }
      if (seen % 2 == 1 && progress->compare_exchange_strong(seen, seen + 1)) break;
    }
    thread.detach();
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the caller's flag may be gone when the call ends.
void guard(Flag busy, const std::function<void()>& call) {
  if (!own_progress) return call();
  *busy = true;
  uint64_t ticket = ++*own_progress;
  std::exception_ptr failure;
  try {
    call();
  } catch (...) {
    failure = std::current_exception();
  }
  *busy = false;
  if (!own_progress->compare_exchange_strong(ticket, ticket + 1)) throw Abandoned();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace rbpf::watchdog
