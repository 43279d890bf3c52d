// What the modes that count events share.
#pragma once

#include "rbpf/modes/source.h"
#include "rbpf/probe/events.h"

namespace rbpf::modes {

class EventSource : public Source {
 public:
  explicit EventSource(const Context& context) : Source(context), events_(context.probe) {}

  void start() override { events_.set_counting(true); }
  void stop() override;
  void on_sample(const probe::RawSample& sample, targets::Target& target) final;
  void on_ruby(targets::Target& target) final;
  Clock::time_point tend() override;

 protected:
  virtual void on_event(const probe::RawSample& sample, targets::Target& target) = 0;
  /// Makes a Ruby's events come. Throws if they cannot.
  virtual void cover(targets::Target& /*target*/) {}

  /// Books a sample as so many events, with a label that says of what.
  void book(const probe::RawSample& sample, targets::Target& target, std::string_view key, std::string_view value);

  probe::Events events_;

 private:
  std::vector<uint64_t> waiting_;  ///< Rubies that could not be read yet
  bool has_covered_ = false;
  bool has_warned_ = false;
};

}  // namespace rbpf::modes
