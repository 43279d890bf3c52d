#include "rbpf/tui/dashboard.h"

#include <gtest/gtest.h>

#include "../profile/builder.h"

namespace rbpf::tui {
namespace {

profile::Profile window() {
  profile::Profile profile = test::cpu_profile();
  const std::map<std::string, std::string> first = {{"pid", "1"}, {"tid", "1"}, {"thread", "main"}};
  test::add(profile, "run@/app/a.rb@1 > parse@/app/a.rb@7", 60, first);
  test::add(profile, "run@/app/a.rb@1 > (garbage collection)", 10, first);
  test::add(profile, "run@/app/a.rb@2 > print@/app/a.rb@9", 30, {{"pid", "2"}, {"tid", "3"}, {"thread", "worker"}});
  return profile;
}

class DashboardTest : public testing::Test {
 protected:
  DashboardTest() { dashboard.add(window()); }

  void press(std::initializer_list<int> keys) {
    for (const int key : keys) dashboard.press(key);
  }
  std::string heading() { return dashboard.page(80, 24).heading.front(); }
  std::string selected_row(size_t height = 24) {
    const Page page = dashboard.page(80, height);
    std::string words;
    for (const auto word : absl::StrSplit(page.table.at(page.selected.value_or(0)), ' ', absl::SkipEmpty())) {
      words.append(words.empty() ? "" : " ").append(word.data(), word.size());
    }
    return words;
  }

  Dashboard dashboard;
};

TEST_F(DashboardTest, AddsUpWindows) {
  dashboard.add(window());
  EXPECT_EQ(heading(), "cpu: 200 ms over 2.00 s (0.10 cores), GC 10.0%");
  EXPECT_EQ(selected_row(), "60.0% 120 ms 60.0% parse a.rb");
  press({'s'});
  EXPECT_EQ(selected_row(), "0.0% 0 100.0% run a.rb");
  press({'s', 'l'});
  EXPECT_EQ(selected_row(), "60.0% 120 ms 60.0% parse a.rb:7");
}

TEST_F(DashboardTest, KeepsRecordingWhilePaused) {
  press({' '});
  dashboard.add(window());
  EXPECT_EQ(heading(), "cpu: 100 ms over 1.00 s (0.10 cores), GC 10.0%  PAUSED");
  press({' '});
  EXPECT_EQ(heading(), "cpu: 200 ms over 2.00 s (0.10 cores), GC 10.0%");
}

TEST_F(DashboardTest, StartsAgainAfterAReset) {
  press({'r'});
  EXPECT_FALSE(dashboard.so_far());
  dashboard.add(window());
  EXPECT_EQ(heading(), "cpu: 100 ms over 1.00 s (0.10 cores), GC 10.0%");
}

TEST_F(DashboardTest, NarrowsToAThread) {
  press({'t', key_down});
  EXPECT_EQ(selected_row(), "30.0% 30.0 ms 3 worker in pid 2");
  press({key_enter});
  dashboard.add(window());
  EXPECT_EQ(selected_row(), "100.0% 60.0 ms 100.0% print a.rb");
  press({key_escape});
  EXPECT_EQ(selected_row(), "60.0% 120 ms 60.0% parse a.rb");
}

TEST_F(DashboardTest, ScrollsOnATinyScreen) {
  press({key_down, key_down, key_down, key_down, key_down});
  EXPECT_EQ(selected_row(0), "0.0% 0 100.0% run a.rb");
  EXPECT_EQ(dashboard.page(0, 4).table.size(), 2);
  press({key_page_up, key_page_up});
  EXPECT_EQ(dashboard.page(80, 4).table.size(), 3);
}

TEST_F(DashboardTest, KeepsTheRootThatAnyWindowFound) {
  profile::Profile rootless = window();
  rootless.metadata.facts.erase("app_root");
  dashboard = Dashboard();
  for (const profile::Profile& each : {rootless, window(), rootless}) dashboard.add(each);
  EXPECT_EQ(selected_row(), "60.0% 180 ms 60.0% parse a.rb");
  press({'r'});
  dashboard.add(rootless);
  EXPECT_EQ(selected_row(), "60.0% 60.0 ms 60.0% parse a.rb");
}

TEST_F(DashboardTest, ShowsStatesAndEndpointsWithoutIdleThreads) {
  profile::Profile wall = test::mode_profile("wall");
  test::add(wall, "run@/gems/puma-6.0/lib/pool.rb@1 > Kernel#sleep", 900, {{"state", "blocked"}});
  test::add(wall, "show@/app/a.rb@1 > query", 75, {{"state", "blocked"}, {"endpoint", "A#show"}});
  test::add(wall, "list@/app/a.rb@5", 25, {{"state", "running"}, {"endpoint", "A#list"}, {"tenant", "acme"}});
  dashboard = Dashboard("endpoint", {"state", "tenant"});
  for (int i = 0; i < 2; ++i) dashboard.add(wall);
  EXPECT_EQ(dashboard.page(80, 24).heading,
            (std::vector<std::string>{"wall: 200 ms over 2.00 s (0.10 threads), GC 0.0%",
                                      "By state: blocked 75.0%, running 25.0%",
                                      "Idle threads are hidden (1.80 s); i or --idle shows them"}));
  EXPECT_EQ(selected_row(), "75.0% 150 ms A#show");
  press({'b'});
  EXPECT_EQ(selected_row(), "75.0% 150 ms blocked");
  press({'b', key_down});
  EXPECT_EQ(selected_row(), "25.0% 50.0 ms acme");
  press({'m', 'i'});
  EXPECT_EQ(selected_row(), "90.0% 1.80 s 90.0% Kernel#sleep");
}

TEST_F(DashboardTest, CountsSystemCalls) {
  profile::Profile calls = test::mode_profile("syscalls");
  test::add(calls, "save@/app/a.rb@1 > IO#write", 1200, {{"syscall", "write"}});
  dashboard = Dashboard("syscall", {"syscall"});
  dashboard.add(calls);
  EXPECT_EQ(heading(), "system calls: 1.20 s in 1,200 calls over 1.00 s");
  EXPECT_EQ(selected_row(), "100.0% 1.20 s 1,200 write");
}

}  // namespace
}  // namespace rbpf::tui
