#include "rbpf/ruby/threads.h"

#include <gtest/gtest.h>

#include <random>

#include "fake_threads.h"

namespace rbpf::ruby {
namespace {

std::string states_of(const ThreadList& list) {
  std::string states;
  for (const Thread& thread : list.threads) states += thread.holds_gvl ? 'H' : thread.awaits_gvl ? 'W' : '-';
  return states;
}

TEST(Threads, AreListedWithTheirGvl) {
  FakeRuby ruby;
  const FakeThreads made(ruby);
  const ThreadList list = list_threads(ruby.vm, ruby);
  EXPECT_TRUE(list.is_complete);
  EXPECT_EQ(states_of(list), "-HW-");
  ASSERT_EQ(list.threads.size(), made.threads.size());
  for (size_t i = 0; i < made.threads.size(); ++i) {
    EXPECT_EQ(list.threads[i].address, made.threads[i]);
    EXPECT_EQ(list.threads[i].is_main, i == 0);
    EXPECT_EQ(list.threads[i].is_parked, i == 3);
    EXPECT_EQ(list.threads[i].tid, i == 3 ? 0 : 100 + static_cast<pid_t>(i));
  }
}

TEST(Threads, AListThatLoopsIsIncompleteAndHasEachOnce) {
  FakeRuby ruby;
  const FakeThreads made(ruby);
  ruby.put(made.threads[2], made.threads[1]);
  const ThreadList list = list_threads(ruby.vm, ruby);
  EXPECT_FALSE(list.is_complete);
  EXPECT_EQ(states_of(list), "-HW");
}

TEST(Threads, CorruptListsCostBoundedWork) {
  std::mt19937_64 random(4);
  int incomplete = 0;
  for (int round = 0; round < 1000; ++round) {
    FakeRuby ruby;
    const FakeThreads made(ruby);
    const auto any_node = [&] { return made.nodes[random() % made.nodes.size()]; };
    for (auto faults = 1 + random() % 3; faults > 0; --faults)
      ruby.put(any_node(), random() % 4 ? any_node() : random());
    ruby.reads = 0;
    incomplete += list_threads(ruby.vm, ruby).is_complete ? 0 : 1;
    ASSERT_LT(ruby.reads, 2000U) << round;
  }
  EXPECT_GT(incomplete, 300);
}

}  // namespace
}  // namespace rbpf::ruby
