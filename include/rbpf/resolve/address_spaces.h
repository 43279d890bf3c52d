// Keeps the kernel's unwinder told of the code that each process has mapped. Other threads read the files, since Ruby's
// names cannot wait while they do.
#pragma once

#include <future>

#include "rbpf/resolve/space_reader.h"
#include "rbpf/targets/registry.h"

namespace rbpf::resolve {

class AddressSpaces {
 public:
  AddressSpaces(targets::Registry& registry, std::shared_ptr<probe::UnwindTables> tables);

  /// As it was at a monotonic time. Null if that is not known, as at first; it is then asked for.
  const AddressSpace* of(const targets::Target& target, uint64_t time_ns);
  /// Asks for it ahead of its first sample.
  void greet(const targets::Target& target);
  /// Asks for it to be read, unless it has been since this time.
  void review(const targets::Target& target, uint64_t time_ns, bool has_replaced_file = false);

  /// Starts the readings that are due, and takes in those that are done. Returns when it must next be called.
  Clock::time_point tend();
  /// Forgets the processes that have gone.
  void sweep();

 private:
  /// A fork's files would be slow, or hang, for the same reason as its parent's.
  struct Family {
    std::atomic<bool> is_being_read = false;
    Clock::time_point rested_at;
  };

  struct Process {
    std::shared_ptr<Family> family;
    SharedSpace space;
    uint64_t holds_since_ns = 0;  ///< before this, some address may have been another file's
    Clock::time_point read_at;
    bool has_replaced_file = false;  ///< which may have the same name, inode and place
    Duration rest{};                 ///< grows while reading it shows no new file
  };

  struct Reading {
    std::future<SharedSpace> space;
    Clock::time_point started_at;
    bool is_afresh = false;
  };

  Process& process_of(const targets::Target& target);
  void start(const targets::Target& target, Process& process);
  void finish(uint64_t id, Reading& reading);
  void adopt(uint64_t id, Process& process, SharedSpace space);

  targets::Registry& registry_;
  std::shared_ptr<probe::UnwindTables> tables_;
  std::shared_ptr<SpaceReader> reader_;
  absl::node_hash_map<uint64_t, Process> processes_;
  std::vector<uint64_t> wanted_;
  std::map<uint64_t, Reading> readings_;
};

}  // namespace rbpf::resolve
