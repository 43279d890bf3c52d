// The one error convention: whatever cannot go on throws Error. What is merely absent is an empty std::optional.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace rbpf {

/// Reads as one line: "cause; remedy".
class Error : public std::runtime_error {
 public:
  Error(std::string_view cause, std::string_view remedy);

  /// "context: cause; remedy".
  Error prefixed(std::string_view context) const;

 private:
  explicit Error(const std::string& line) : std::runtime_error(line) {}
};

/// The command line makes no sense. The program exits with 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// "action: what the errno value means; remedy".
Error os_error(std::string_view action, int code, std::string_view remedy);

}  // namespace rbpf
