// What `top` shows and what its keys do. It knows no terminal.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rbpf/analysis/filter.h"
#include "rbpf/analysis/grouping.h"

namespace rbpf::tui {

/// A character, or one of these.
enum Key : int { key_escape = 27, key_enter = '\n', key_up = -2, key_down = -3, key_page_up = -4, key_page_down = -5 };

struct Page {
  std::vector<std::string> heading;
  std::vector<std::string> table;                                  ///< the first line names the columns
  std::optional<size_t> selected;                                  ///< a line of `table`
  std::vector<analysis::Origin> origins{analysis::Origin::other};  ///< of each line of `table`
};

class Dashboard {
 public:
  /// `view` is the first to be shown. Throws UsageError if there is none of that name. Each of `labels`, such as
  /// "state" or a tag, gets a view too.
  explicit Dashboard(std::string_view view = "method", const std::vector<std::string>& labels = {},
                     bool shows_idle = false);

  void add(profile::Profile window);
  void reset();
  /// Keys that it does not know change nothing.
  void press(int key);

  /// The heading and the table have `height` lines at most.
  Page page(size_t width, size_t height);
  /// All samples since the start or the last reset, paused or not. Empty before the first window.
  const std::optional<profile::Profile>& so_far() const { return so_far_; }

  static constexpr std::string_view key_help[] = {
      "m methods  l lines  a your lines  g gems  c categories  p processes  t threads",
      "e endpoints  j jobs  b next label  i idle threads",
      "s self or total  Space pause  r reset  w write the profile  q quit"};

 private:
  struct View {
    char key;
    std::string name;
    std::string title;
    analysis::By by;
    std::string label;  ///< used in place of `by` if not empty
  };

  /// Sums add up, so a refresh costs what its window does, however long `top` has run.
  struct Tally {
    std::map<analysis::Group, analysis::Row> rows;
    std::map<std::string, int64_t> states;
    int64_t total = 0;
    int64_t count = 0;
    int64_t gc = 0;
    int64_t idle = 0;
    bool has_totals = false;
    profile::Metadata metadata;
  };

  void count(const profile::Profile& whole);
  void count_shown(const profile::Profile& profile);
  void show_next(int key);
  void recount();
  void narrow_to_selected();
  std::vector<const analysis::Row*> sorted_rows() const;
  std::vector<std::string> heading() const;

  std::vector<View> views_;
  size_t view_;
  bool shows_idle_;
  std::string app_root_;  ///< every one that a window has had, since a single window may see too little to tell
  bool by_total_ = false;
  bool paused_ = false;
  analysis::Filters scope_;
  std::string scope_name_;
  size_t selected_ = 0;
  size_t first_shown_ = 0;
  size_t page_rows_ = 1;
  std::optional<profile::Profile> so_far_;
  Tally tally_;
};

}  // namespace rbpf::tui
