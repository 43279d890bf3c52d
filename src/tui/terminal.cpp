#include "rbpf/tui/terminal.h"

#include <unistd.h>

#include <clocale>
#include <cstdlib>

// Without this, its macros take names such as `move` and `erase`.
#define NCURSES_NOMACROS
#include <curses.h>

namespace rbpf::tui {
namespace {

void put(int row, std::string_view text, attr_t style, short colours = 0) {
  if (move(row, 0) == ERR) return;
  addnstr(text.data(), static_cast<int>(text.size()));
  // Wide characters may have made the line wrap.
  if (getcury(stdscr) > row) {
    move(row + 1, 0);
    clrtobot();
  }
  mvchgat(row, 0, -1, style, colours, nullptr);
}

/// Each colour is also the number of its pair. Pair 0 is the terminal's own.
short colour_of(analysis::Origin origin) {
  if (origin == analysis::Origin::native) return COLOR_YELLOW;
  if (origin == analysis::Origin::kernel) return COLOR_MAGENTA;
  return 0;
}

}  // namespace

std::unique_ptr<Terminal> Terminal::open() {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) return nullptr;
  // Names are UTF-8 whatever the user's locale is, and sudo or a container often leaves none.
  setlocale(LC_CTYPE, "C.UTF-8");
  screen* session = newterm(nullptr, stdout, stdin);
  if (session == nullptr) return nullptr;
  auto terminal = std::make_unique<Terminal>(session);
  if (tigetstr("cup") == nullptr) return nullptr;
  return terminal;
}

Terminal::Terminal(screen* session) : session_(session) {
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  nodelay(stdscr, true);
  set_escdelay(25);
  const char* refusal = getenv("NO_COLOR");
  if ((refusal && *refusal) || !has_colors() || start_color() == ERR) return;
  use_default_colors();
  for (const short colour : std::initializer_list<short>{COLOR_YELLOW, COLOR_MAGENTA}) init_pair(colour, colour, -1);
}

Terminal::~Terminal() {
  endwin();
  delscreen(session_);
}

std::optional<int> Terminal::read_key() {
  switch (const int key = getch()) {
    case ERR:
      return std::nullopt;
    case KEY_UP:
      return key_up;
    case KEY_DOWN:
      return key_down;
    case KEY_PPAGE:
      return key_page_up;
    case KEY_NPAGE:
      return key_page_down;
    case KEY_ENTER:
      return key_enter;
    default:
      return key;
  }
}

void Terminal::draw(Dashboard& dashboard, std::string_view message) {
  std::vector<std::string_view> footer(std::begin(Dashboard::key_help), std::end(Dashboard::key_help));
  if (!message.empty()) footer.insert(footer.begin(), message);
  const int body_rows = std::max(LINES - static_cast<int>(footer.size()), std::min(LINES, 4));
  const Page page = dashboard.page(COLS, body_rows);
  erase();
  int row = 0;
  for (const std::string& line : page.heading) put(row++, line, A_BOLD);
  for (size_t i = 0; i < page.table.size(); ++i) {
    put(row++, page.table[i],
        i == 0               ? A_REVERSE
        : i == page.selected ? A_BOLD | A_UNDERLINE
                             : A_NORMAL,
        colour_of(page.origins[i]));
  }
  row = body_rows;
  for (const std::string_view line : footer) put(row++, line, line == message ? A_BOLD : A_DIM);
  refresh();
}

}  // namespace rbpf::tui
