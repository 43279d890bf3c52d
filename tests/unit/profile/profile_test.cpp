#include <gtest/gtest.h>

#include <random>

#include "builder.h"
#include "rbpf/profile/merge.h"
#include "rbpf/profile/tree.h"

namespace rbpf::profile {
namespace {

using test::add;
using test::Counts;

TEST(Table, AgreesWithAMapAsItGrows) {
  Table<uint32_t, uint64_t> table;
  std::map<uint64_t, uint32_t> expected;
  std::mt19937_64 random(1);
  for (int i = 0; i < 50'000; ++i) {
    const uint64_t row = random() % 20'000;
    ASSERT_EQ(table.find(row).has_value(), expected.contains(row));
    const uint32_t id = expected.try_emplace(row, expected.size()).first->second;
    ASSERT_EQ(table.intern(row), id);
    ASSERT_EQ(table[id], row);
  }
  EXPECT_EQ(table.size(), expected.size());
}

TEST(Profile, AddsUpEqualSamplesAndKeepsOthersApart) {
  Profile profile = test::cpu_profile();
  add(profile, "a > b", 1);
  add(profile, "a > b", 2);
  add(profile, "a > b", 4, {{"pid", "7"}});
  add(profile, "a > b", 8, {}, 123);
  ASSERT_EQ(profile.samples.size(), 3);
  EXPECT_EQ(profile.amount(0), 3 * test::period);
  EXPECT_EQ(profile.total(0), 15);
  EXPECT_EQ(profile.label(profile.samples[1].labels, "pid"), "7");
}

TEST(Tree, WalksDepthFirst) {
  Profile profile = test::cpu_profile();
  for (const char* stack : {"a > b", "x", "a > c > d", "a > b > e"}) add(profile, stack, 1);
  std::string order;
  Tree(profile).walk([&](StackId id) { order += profile.text(profile.function_of(profile.stacks[id].leaf).name); },
                     [&](StackId) { order += ')'; });
  EXPECT_EQ(order, "abe))cd)))x)");
}

TEST(Merge, AddsSamplesWhoseIdsDiffer) {
  Profile first = test::cpu_profile();
  add(first, "a > b", 1, {{"thread", "main"}});
  Profile second = test::cpu_profile();
  add(second, "c", 2, {{"thread", "other"}});
  add(second, "a > b", 4, {{"thread", "main"}});
  merge(first, second);
  EXPECT_EQ(test::counts_by_names(first), (Counts{{"a > b", 5}, {"c", 2}}));
  EXPECT_EQ(first.samples.size(), 2);
  EXPECT_EQ(first.metadata.duration, std::chrono::seconds(2));
}

TEST(Merge, AddsCountersAndJoinsLists) {
  Metadata into{.period = 10, .facts = {{"lost_samples", "2"}, {"processes", "3"}, {"ruby_version", "3.1.2,3.3.6"}}};
  merge(into, {.period = 20,
               .start_ns = 5,
               .facts = {{"lost_samples", "5"}, {"processes", "2"}, {"ruby_version", "3.3.6,3.3"}, {"mode", "cpu"}}});
  const std::map<std::string, std::string> facts = {
      {"lost_samples", "7"}, {"processes", "3"}, {"ruby_version", "3.1.2,3.3.6,3.3"}, {"mode", "cpu"}};
  EXPECT_EQ(into.facts, facts);
  EXPECT_EQ(into.period, 0);
  EXPECT_EQ(into.start_ns, 5);

  Metadata before_ruby{.facts = {{"ruby_version", ""}}};
  merge(before_ruby, {.facts = {{"ruby_version", "3.4.8"}}});
  merge(before_ruby, {.facts = {{"ruby_version", ""}}});
  EXPECT_EQ(before_ruby.facts["ruby_version"], "3.4.8");
}

}  // namespace
}  // namespace rbpf::profile
