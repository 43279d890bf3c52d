#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "rbpf/tui/dashboard.h"

struct screen;

namespace rbpf::tui {

/// Takes over the terminal, and gives it back as it was.
class Terminal {
 public:
  /// Empty unless standard input and output are a terminal that can move its cursor.
  static std::unique_ptr<Terminal> open();
  explicit Terminal(screen* session);
  Terminal(const Terminal&) = delete;
  ~Terminal();

  /// The next key if one is waiting. A change of size comes as a key that means nothing.
  std::optional<int> read_key();
  /// Fills the screen, with `message` above the keys' help.
  void draw(Dashboard& dashboard, std::string_view message);

 private:
  screen* session_;
};

}  // namespace rbpf::tui
