#include "rbpf/base/error.h"

#include <fmt/core.h>

#include <system_error>

namespace rbpf {

Error::Error(std::string_view cause, std::string_view remedy)
    : std::runtime_error(fmt::format("{}; {}", cause, remedy)) {}

Error Error::prefixed(std::string_view context) const { return Error(fmt::format("{}: {}", context, what())); }

Error os_error(std::string_view action, int code, std::string_view remedy) {
  return {fmt::format("{}: {}", action, std::generic_category().message(code)), remedy};
}

}  // namespace rbpf
