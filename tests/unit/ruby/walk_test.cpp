#include <gtest/gtest.h>

#include <random>

#include "host_sampler.h"

namespace rbpf::ruby {
namespace {

using Names = std::vector<std::string>;
const Names shop_stack{"<main>:8", "Shop#checkout:2", "block in Shop#checkout:5", "Cart#total:2"};

struct Walk : testing::Test {
  Names sample() {
    sampler->take();
    return sampler->names();
  }

  /// As a collection and an allocation would: another method at the very addresses of Cart#total.
  void reuse_total() {
    const uint64_t definition = shop.get(shop.total.entry + shop.at().entry_definition);
    shop.put(definition + shop.at().definition_serial, 99);
    shop.put(shop.get(shop.total.iseq + shop.at().iseq_body) + shop.at().body_label, shop.string("other"));
  }

  Shop shop;
  std::unique_ptr<HostSampler> sampler = std::make_unique<HostSampler>(shop);
};

TEST_F(Walk, SendsOnlyWhatChanged) {
  EXPECT_EQ(sample(), shop_stack);
  EXPECT_EQ(sample(), shop_stack);
  EXPECT_EQ(sampler->frames_sent, 0U);
  shop.pop();
  shop.call(shop.method(shop.cart, "tax"));
  EXPECT_EQ(sample().back(), "Cart#tax:2");
  EXPECT_EQ(sampler->frames_sent, 1U);
}

TEST_F(Walk, TrustsOldObjectsUntilAMajorCollection) {
  sample();
  shop.collect(false);
  sample();
  EXPECT_EQ(sampler->frames_sent, 0U);
  shop.collect(true);
  reuse_total();
  EXPECT_EQ(sample().back(), "Cart#other:2");
}

TEST_F(Walk, TrustsYoungObjectsUntilAnyCollection) {
  shop.put(shop.total.entry, RUBY_METHOD_ENTRY);
  sample();
  shop.collect(false);
  reuse_total();
  EXPECT_EQ(sample().back(), "Cart#other:2");
}

TEST_F(Walk, DoesNotTrustWhatItSawDuringMarking) {
  shop.collect(true, RUBY_GC_MARKING);
  sample();
  shop.put(shop.vm.walk.objspace + shop.at().gc_flags, RUBY_GC_SWEEPING);
  reuse_total();
  EXPECT_EQ(sample().back(), "Cart#other:2");
}

TEST_F(Walk, AFrameReusedBeforeItIsReadIsUnresolved) {
  sampler->take();
  shop.collect(true);
  reuse_total();
  EXPECT_EQ(sampler->names(), Names({shop_stack[0], shop_stack[1], shop_stack[2], "(unresolved)"}));
}

TEST_F(Walk, GarbageWhoseClassWasReusedIsUnresolved) {
  sampler->take();
  shop.collect(true, RUBY_GC_SWEEPING);
  EXPECT_EQ(sampler->names(), shop_stack);
  shop.put(shop.cart, RUBY_CLASS);
  shop.put(shop.cart + shop.at().class_extension + shop.vm.layout().extension_path, shop.string("Other"));
  EXPECT_EQ(sampler->names().back(), "(unresolved)");
}

TEST_F(Walk, StartsAnewAfterALoss) {
  sample();
  shop.pop();
  shop.call(shop.method(shop.cart, "tax"));
  sampler->ring_is_full = true;
  sampler->take();
  sampler->ring_is_full = false;
  EXPECT_EQ(sample().back(), "Cart#tax:2");
}

TEST_F(Walk, KeepsBothEndsOfADeepStack) {
  for (int i = 0; i < 50; ++i) shop.call(shop.method(shop.cart, "m" + std::to_string(i)));
  sampler = std::make_unique<HostSampler>(shop, 4);
  EXPECT_EQ(sample(), Names({shop_stack[0], shop_stack[1], "(truncated)", "Cart#m48:2", "Cart#m49:2"}));
  sampler = std::make_unique<HostSampler>(shop, 54);
  EXPECT_EQ(sample().size(), 54U);
}

TEST_F(Walk, FollowsAnyRunOfCallsAndReturns) {
  std::mt19937 random(1);
  std::vector<FakeRuby::Code> methods(5);
  for (size_t i = 0; i < methods.size(); ++i) methods[i] = shop.method(shop.cart, "m" + std::to_string(i));
  Names expected = shop_stack;
  for (int round = 0; round < 300; ++round) {
    for (auto returns = random() % 5; returns > 0 && expected.size() > 1; --returns) shop.pop(), expected.pop_back();
    for (auto calls = random() % 5; calls > 0 && expected.size() < 40; --calls) {
      const size_t which = random() % methods.size();
      shop.call(methods[which]);
      expected.push_back("Cart#m" + std::to_string(which) + ":2");
    }
    if (random() % 8 == 0) shop.collect(random() % 2);
    ASSERT_EQ(sample(), expected) << round;
  }
}

TEST(CorruptMemory, CostsBoundedWork) {
  std::mt19937_64 random(2);
  int unresolved = 0;
  for (int round = 0; round < 3000; ++round) {
    Shop shop;
    std::vector<uint64_t> used_words;
    for (uint64_t address = Shop::base; address < Shop::base + shop.used; address += 8) {
      if (shop.get(address)) used_words.push_back(address);
    }
    const auto any_word = [&] { return used_words[random() % used_words.size()]; };
    for (auto faults = 1 + random() % 6; faults > 0; --faults) {
      const std::array<uint64_t, 5> values{random(), any_word(), shop.get(any_word()), ~uint64_t{0}, random() % 70000};
      shop.put(any_word(), values[random() % values.size()]);
    }
    shop.reads = shop.bytes_read = 0;
    const auto sampler = std::make_unique<HostSampler>(shop, 64);
    sampler->take();
    const Names names = sampler->names();
    unresolved += static_cast<int>(std::ranges::count(names, "(unresolved)"));
    ASSERT_LE(names.size(), 64U + 2U) << round;
    ASSERT_LT(shop.reads, 20'000U) << round;
    ASSERT_LT(shop.bytes_read, 8U << 20) << round;
    for (const std::string& name : names) ASSERT_LT(name.size(), 3 * 4096U) << round;
  }
  EXPECT_GT(unresolved, 1000);
}

TEST(LineTable, GivesEachPositionItsLine) {
  std::mt19937 random(3);
  for (const size_t size : {1, 2, 53, 54, 55, 118, 565, 566, 567, 3000}) {
    std::vector<int32_t> lines(size, 10);
    for (size_t i = 1; i < size; ++i) lines[i] = random() % 3 ? lines[i - 1] : static_cast<int32_t>(random() % 5000);
    FakeRuby ruby;
    const FakeRuby::Code code = ruby.iseq("m", 1, lines);
    const LineTable table(ruby.vm.layout(), ruby, ruby.get(code.iseq + ruby.at().iseq_body));
    for (size_t i = 0; i < size; ++i)
      ASSERT_EQ(table.line_at(code.bytecode + 8 * (i + 1)), lines[i]) << size << ' ' << i;
    EXPECT_EQ(table.line_at(code.bytecode - 8), 0);
    EXPECT_EQ(table.line_at(code.bytecode + 8 * (size + 1)), 0);
  }
}

}  // namespace
}  // namespace rbpf::ruby
