#include "reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

namespace rbpf::snapshot {
namespace {

uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

/// Whether the code and the method of a frame are of the same call.
bool is_coherent(const walk_frame& frame, const walk_layout& layout, const os::Memory& memory) {
  if (frame.witness == WALK_UNREADABLE) return false;
  if (!frame.iseq) return true;
  const auto body_of = [&](uint64_t iseq) { return memory.get(iseq + layout.iseq_body); };
  const auto type_of = [&](uint64_t iseq) { return memory.get<uint32_t>(body_of(iseq) + layout.body_type); };
  const uint64_t outermost = memory.get(body_of(frame.iseq) + layout.body_outermost);
  if (!frame.entry) return type_of(outermost) != RUBY_ISEQ_METHOD;
  const uint64_t definition = memory.get(frame.entry + layout.entry_definition);
  const uint64_t kind = memory.get(definition) & RUBY_DEFINITION_TYPE_MASK;
  if (kind == RUBY_DEFINITION_ISEQ) return memory.get(definition + layout.definition_iseq) == outermost;
  return kind == RUBY_DEFINITION_BLOCK && frame.iseq != outermost;
}

}  // namespace

State state_in_vm(const ruby::Thread& thread) {
  if (thread.holds_gvl) return thread.is_parked ? State::runnable : State::running;
  return thread.awaits_gvl ? State::gvl : State::blocked;
}

bool RationedMemory::read(uint64_t address, void* to, size_t size) const {
  constexpr int64_t cost_of_a_call = 256;
  left_ -= static_cast<int64_t>(size) + cost_of_a_call;
  return !is_spent() && source_.read(address, to, size);
}

Reader::Reader(const ruby::Vm& vm, const os::Memory& memory, const Options& options, Process& process)
    : vm_(vm), memory_(memory), style_(options.names), id_(random_id()), process_(process), walk_(options.max_depth) {
  process.ruby_version = vm.image->version;
}

std::vector<ruby::Thread> Reader::begin() {
  process_.threads.clear();
  process_.notes.clear();
  ractors_.clear();
  ruby::ThreadList list = ruby::list_threads(vm_, memory_);
  if (!list.is_complete) {
    process_.notes.push_back(
        fmt::format("Ruby's list of threads could not be followed past {} of them", list.threads.size()));
  }
  return std::move(list.threads);
}

std::optional<ruby::Thread> Reader::reread(const ruby::Thread& thread) const {
  return ruby::read_thread(vm_, memory_, thread.address);
}

Walked Reader::walk(const ruby::Thread& thread, const os::Memory& memory) {
  return walk_.take(vm_, memory, id_, thread.ec, thread.holds_gvl);
}

void Reader::trim(Walked& walked) const {
  const auto is_sound = [&](const walk_frame& frame) { return is_coherent(frame, vm_.layout().walk, memory_); };
  walked.frames.erase(std::ranges::find_if_not(walked.frames, is_sound), walked.frames.end());
}

std::optional<resolve::KnownFrame> Reader::frame_of(const walk_frame& frame, const walk_sample& sample) {
  if (frame.witness <= WALK_TRUNCATED) return std::nullopt;
  if (const auto found = frames_.find(frame.witness + frame.pc); found != frames_.end()) return found->second;
  const ruby::Method* method = methods_.find(frame.witness);
  if (!method) {
    std::optional<ruby::Method> fresh = ruby::recognize(vm_, memory_, {frame, sample.process, sample.gc_epoch}, style_);
    if (!fresh) return std::nullopt;
    method = methods_.add(frame.witness, std::move(*fresh));
  }
  return frames_[frame.witness + frame.pc] = resolve::intern_frame(process_.stacks, *method, frame.pc);
}

// A sample has room for only the start of a name.
std::string Reader::name_of(const ruby::Thread& thread) const {
  uint64_t name = 0;
  if (!memory_.read(thread.address + vm_.layout().walk.thread_name, &name, sizeof name)) return "(unresolved)";
  return walk_is_object(name) ? ruby::Heap(vm_, memory_).string(name).value_or("(unresolved)") : "";
}

Thread& Reader::add(const ruby::Thread& thread, const Walked& walked) {
  resolve::Stack stack;
  for (const walk_frame& frame : walked.frames) {
    stack = resolve::push_frame(process_.stacks, stack, frame.witness, frame_of(frame, walked.header));
  }
  if (walked.header.activity == WALK_NOT_ATTACHED)
    stack = resolve::push_frame(process_.stacks, stack, WALK_UNREADABLE, {});
  return process_.threads.emplace_back(
      Thread{.name = name_of(thread),
             .state = state_in_vm(thread),
             .stack = resolve::push_collection(process_.stacks, stack, walked.header).id,
             .ractor = ractors_.try_emplace(thread.ractor, ractors_.size()).first->second,
             .is_main = thread.is_main,
             .holds_gvl = thread.holds_gvl,
             .has_unresolved = stack.unresolved > 0});
}

void Reader::end(std::string_view cause) {
  if (memory_.is_spent()) {
    process_.notes.emplace_back("it has more threads and frames than rbpf reads of one process, so some are missing");
  } else if (std::ranges::any_of(process_.threads, &Thread::has_unresolved)) {
    process_.notes.push_back(fmt::format("some frames are (unresolved), since {}", cause));
  }
}

}  // namespace rbpf::snapshot
