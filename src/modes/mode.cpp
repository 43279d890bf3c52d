#include "rbpf/modes/source.h"

namespace rbpf::modes {

std::span<const Mode> all_modes() {
  static constexpr Mode modes[] = {
      {"cpu", probe::Trigger::timer, make_cpu_source},
      {"wall", probe::Trigger::scheduler, make_wall_source},
      {"gvl", probe::Trigger::scheduler, make_gvl_source},
      {"alloc", probe::Trigger::allocation, make_alloc_source},
      {"exceptions", probe::Trigger::raise, make_exception_source},
      {"syscalls", probe::Trigger::syscall, make_syscall_source},
  };
  return modes;
}

}  // namespace rbpf::modes
