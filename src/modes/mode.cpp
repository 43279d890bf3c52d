#include "rbpf/modes/source.h"

namespace rbpf::modes {

std::span<const Mode> all_modes() {
  static constexpr Mode modes[] = {
      {"cpu", probe::Trigger::timer, make_cpu_source},
  };
  return modes;
}

}  // namespace rbpf::modes
