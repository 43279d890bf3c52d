#pragma once

#include "rbpf/modes/ledger.h"
#include "rbpf/modes/mode.h"
#include "rbpf/modes/timer.h"
#include "rbpf/profile/merge.h"

namespace rbpf::modes {

/// The parts of the session that a source works with. They outlive it.
struct Context {
  const Options& options;
  probe::Probe& probe;
  targets::Registry& registry;
  resolve::Resolver& resolver;
  Ledger& ledger;
  const Timer& timer;
  uint32_t max_depth;
};

/// Says what a mode's samples stand for. Each call but describe() comes from the event loop, and may read targets.
class Source {
 public:
  explicit Source(const Context& context) : context_(context) {}
  virtual ~Source() = default;

  /// The sample types and the period.
  virtual profile::Metadata describe() const = 0;

  /// The processes that were asked for have been looked at. Throws if the mode cannot work on them.
  virtual void start() {}
  virtual void stop() {}

  /// A process that is followed need not be a Ruby.
  virtual void on_sample(const probe::RawSample& sample, targets::Target& target) = 0;
  virtual void on_loss(uint64_t count, uint64_t weight) { context_.ledger.add_lost(count, weight); }
  virtual void on_absence(const walk_absence& /*absence*/) {}
  /// A process has turned out to be a Ruby, or is the fork of one. The kernel can walk it.
  virtual void on_ruby(targets::Target& /*target*/) {}

  /// Called at each turn of the loop. Returns when it must next be called.
  virtual Clock::time_point tend() { return Clock::time_point::max(); }
  /// Books all that belongs in the open profile, which is about to be closed.
  virtual void settle() {}
  /// Another profile is open, so entries that were kept must be copied to it.
  virtual void carry_over(profile::Importer& /*importer*/) {}

 protected:
  const Context context_;
};

std::unique_ptr<Source> make_cpu_source(const Context& context);
std::unique_ptr<Source> make_wall_source(const Context& context);
std::unique_ptr<Source> make_gvl_source(const Context& context);
std::unique_ptr<Source> make_alloc_source(const Context& context);
std::unique_ptr<Source> make_exception_source(const Context& context);
std::unique_ptr<Source> make_syscall_source(const Context& context);

}  // namespace rbpf::modes
