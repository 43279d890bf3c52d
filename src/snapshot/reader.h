#pragma once

#include "rbpf/resolve/method_cache.h"
#include "rbpf/resolve/stack.h"
#include "rbpf/ruby/host_walk.h"
#include "rbpf/ruby/threads.h"
#include "rbpf/snapshot/snapshot.h"

namespace rbpf::snapshot {

using Walked = ruby::HostWalk::Stack;

/// What a thread was doing, for all that the VM knows: right for a process that is stopped or dumped.
State state_in_vm(const ruby::Thread& thread);

/// Fails every read once a fixed amount is spent, which bounds the time and memory that one process can cost.
class RationedMemory : public os::Memory {
 public:
  explicit RationedMemory(const os::Memory& source) : source_(source) {}
  bool read(uint64_t address, void* to, size_t size) const override;
  bool is_spent() const { return left_ < 0; }

 private:
  const os::Memory& source_;
  mutable int64_t left_ = 1 << 30;
};

/// Walks one VM's threads, names their frames and adds them to a Process.
class Reader {
 public:
  Reader(const ruby::Vm& vm, const os::Memory& memory, const Options& options, Process& process);

  /// Empties the Process of threads and notes, and returns those that it has now.
  std::vector<ruby::Thread> begin();
  /// Empty if it has ended.
  std::optional<ruby::Thread> reread(const ruby::Thread& thread) const;

  const ruby::Vm& vm() const { return vm_; }
  const os::Memory& memory() const { return memory_; }

  Walked walk(const ruby::Thread& thread) { return walk(thread, memory_); }
  Walked walk(const ruby::Thread& thread, const os::Memory& memory);
  /// Cuts a stack that changed while it was read where its frames stop making sense, so that each name is a real one.
  void trim(Walked& walked) const;

  /// The caller then sets what only it can know.
  Thread& add(const ruby::Thread& thread, const Walked& walked);
  /// `cause` says why frames would be unresolved.
  void end(std::string_view cause);

 private:
  std::optional<resolve::KnownFrame> frame_of(const walk_frame& frame, const walk_sample& sample);
  std::string name_of(const ruby::Thread& thread) const;

  const ruby::Vm& vm_;
  const RationedMemory memory_;
  const ruby::NameStyle style_;
  const uint64_t id_;
  Process& process_;
  ruby::HostWalk walk_;
  resolve::MethodCache methods_;
  absl::flat_hash_map<uint64_t, resolve::KnownFrame> frames_;  ///< by witness plus pc
  absl::flat_hash_map<uint64_t, uint32_t> ractors_;
};

}  // namespace rbpf::snapshot
