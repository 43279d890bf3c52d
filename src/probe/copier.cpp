#include "rbpf/probe/copier.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "copier.h"
#include "kernel.h"
// After the header whose types it names.
#include "copier.skel.h"

namespace rbpf::probe {

static_assert(Copier::page_size == COPIER_PAGE_SIZE && Copier::max_pages == COPIER_PAGES);

Copier::Copier() : skeleton_(nullptr, copier_bpf__destroy) {
  prepare_to_load();
  skeleton_.reset(copier_bpf__open_and_load());
  if (!skeleton_) throw kernel_error("cannot load the BPF program", errno);
}

std::optional<std::vector<const char*>> Copier::copy(pid_t tid, std::span<const uint64_t> addresses,
                                                     Duration patience) {
  if (addresses.size() > max_pages) return std::nullopt;
  copier_request& request = skeleton_->bss->request;
  std::ranges::copy(addresses, request.addresses);
  request.count = addresses.size();
  const std::atomic_ref is_pending(request.is_pending);
  is_pending = 1;

  constexpr Duration period = std::chrono::microseconds(100);
  Fd event = open_perf_event(timer_of(period), -1, tid);
  if (!event && errno == ESRCH) return std::nullopt;
  if (!event) throw kernel_error("cannot open a perf event", errno);
  bpf_link* link = bpf_program__attach_perf_event(skeleton_->progs.on_timer, event.get());
  if (!link && errno == ESRCH) return std::nullopt;
  if (!link) throw kernel_error("cannot attach to a perf event", errno);
  event.release();
  for (const Clock::time_point end = Clock::now() + patience; is_pending && Clock::now() < end;) {
    std::this_thread::sleep_for(period);
  }
  // This waits for a copy that is under way.
  bpf_link__destroy(link);
  if (is_pending) return std::nullopt;

  std::vector<const char*> pages(addresses.size());
  for (size_t i = 0; i < pages.size(); ++i) pages[i] = request.is_present[i] ? request.pages[i] : nullptr;
  return pages;
}

}  // namespace rbpf::probe
