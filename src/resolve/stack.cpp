#include "rbpf/resolve/stack.h"

namespace rbpf::resolve {

KnownFrame intern_frame(profile::Profile& profile, const ruby::Method& method, uint64_t pc) {
  const profile::FunctionId function = profile.intern_function(
      method.name, method.file, method.first_line, method.is_c ? profile::cfunc_mapping : profile::ruby_mapping);
  return {profile.frames.intern({function, method.lines.line_at(pc)}), method.continues_caller,
          ruby::landmark_of(method), method.c_function};
}

Stack push_frame(profile::Profile& profile, Stack caller, uint64_t witness, std::optional<KnownFrame> known) {
  if (!known) return push_synthetic(profile, caller, witness == WALK_TRUNCATED ? "(truncated)" : "(unresolved)");
  if (known->continues_caller && caller.depth > 0) {
    const profile::Stack below = profile.stacks[caller.id];
    // In another file, the frame below is a gap and not the clause's method.
    if (profile.function_of(below.leaf).file == profile.function_of(known->id).file) {
      const profile::Frame merged{profile.frames[below.leaf].function, profile.frames[known->id].line};
      caller.id = profile.push(below.caller, profile.frames.intern(merged));
      return caller;
    }
  }
  caller.id = profile.push(caller.id, known->id);
  ++caller.depth;
  return caller;
}

Stack push_synthetic(profile::Profile& profile, Stack caller, std::string_view name) {
  caller.id = profile.push(caller.id, profile.intern_synthetic(name));
  ++caller.depth;
  if (name == "(unresolved)") ++caller.unresolved;
  if (name == "(truncated)") caller.is_truncated = true;
  return caller;
}

Stack push_collection(profile::Profile& profile, Stack caller, const walk_sample& sample) {
  if (sample.gc_activity == WALK_NO_GC) return caller;
  const Stack stack = push_synthetic(profile, caller, "(garbage collection)");
  if (sample.gc_activity == WALK_GC_MARKING) return push_synthetic(profile, stack, "(marking)");
  if (sample.gc_activity == WALK_GC_SWEEPING) return push_synthetic(profile, stack, "(sweeping)");
  if (sample.gc_activity == WALK_GC_COMPACTING) return push_synthetic(profile, stack, "(compacting)");
  return stack;
}

}  // namespace rbpf::resolve
