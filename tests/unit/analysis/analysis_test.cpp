#include <gtest/gtest.h>
#include <re2/re2.h>

#include "../profile/builder.h"
#include "rbpf/analysis/comparison.h"
#include "rbpf/analysis/filter.h"
#include "rbpf/analysis/idle.h"
#include "rbpf/base/error.h"

namespace rbpf::analysis {
namespace {

using namespace profile;
using test::add;
using test::Counts;
using test::counts_by_names;

/// "origin|gem|path|category"
std::string classify(const std::string& frame, const std::string& root) {
  Profile profile = test::cpu_profile({{"app_root", root}});
  const FunctionId function = profile.frames[test::frame(profile, frame)].function;
  const Code code = find_origins(profile)[function];
  return std::string(origin_names[index_of(code.origin)]) + "|" + code.gem + "|" + code.path + "|" +
         std::string(code.category);
}

std::string classify_file(const std::string& file, const std::string& root = "/app") {
  return classify("m@" + file + "@1", root);
}

TEST(Origins, KnowWhereLibrariesAreInstalled) {
  const std::pair<std::string, std::string> cases[] = {
      {"/usr/share/rubygems-integration/all/gems/activerecord-6.1.7.10/lib/a.rb",
       "gem|activerecord|activerecord/lib/a.rb|ORM"},
      {"/usr/lib/ruby/vendor_ruby/sqlite3/database.rb", "gem|sqlite3|sqlite3/database.rb|database driver"},
      {"/usr/lib/ruby/vendor_ruby/mail.rb", "gem|mail|mail.rb|other gems"},
      {"/usr/lib/ruby/gems/3.1.0/gems/rexml-3.2.5/lib/a.rb", "gem|rexml|rexml/lib/a.rb|other gems"},
      {"/u/.rvm/gems/ruby-3.2.2/gems/aws-sdk-s3-1.2.0/lib/a.rb", "gem|aws-sdk-s3|aws-sdk-s3/lib/a.rb|other gems"},
      {"/usr/local/bundle/gems/http-2-1.0.0/lib/a.rb", "gem|http-2|http-2/lib/a.rb|other gems"},
      {"/usr/local/bundle/gems/pg-1.6.0-x86_64-linux/lib/pg.rb", "gem|pg|pg/lib/pg.rb|database driver"},
      {"/b/bundler/gems/rails-0123456789ab/actionview/lib/a.rb", "gem|actionview|actionview/lib/a.rb|views"},
      {"/b/bundler/gems/my-gem-abcdef012345/lib/a.rb", "gem|my-gem|my-gem/lib/a.rb|other gems"},
      {"/app/vendor/bundle/ruby/3.3.0/gems/rack-3.0.1/lib/a.rb", "gem|rack|rack/lib/a.rb|other gems"},
      {"/app/vendor/gems/money/lib/a.rb", "gem|money|vendor/gems/money/lib/a.rb|other gems"},
      {"/usr/lib/ruby/3.1.0/set.rb", "standard library||set.rb|"},
      {"/app/.rbenv/versions/4.0.2/lib/ruby/4.0.0/net/http.rb", "standard library||net/http.rb|"},
      {"<internal:kernel>", "standard library||<internal:kernel>|"},
      {"/app/app/models/user.rb", "application||app/models/user.rb|application"},
      {"/app/app/views/users/show.html.erb", "application||app/views/users/show.html.erb|views"},
      {"/app/gems/billing/lib/a.rb", "application||gems/billing/lib/a.rb|application"},
      {"-e", "application||-e|application"},
      {"/application/a.rb", "other||/application/a.rb|other"},
      {"(eval)", "other||(eval)|"},
  };
  for (const auto& [file, expected] : cases) EXPECT_EQ(classify_file(file), expected) << file;
}

TEST(Origins, FollowTheRoot) {
  EXPECT_EQ(classify_file("/srv/a.rb", ""), "application||/srv/a.rb|application");
  EXPECT_EQ(classify_file("/r/2/a.rb", "/r/1,/r/2/"), "application||a.rb|application");
  EXPECT_EQ(classify_file("/a,b/c.rb", "/a,b"), "application||c.rb|application");
  EXPECT_EQ(classify_file("/g/gems/rubocop-1.39.0/lib/a.rb", "/g/gems/rubocop-1.39.0"),
            "application||lib/a.rb|application");
  EXPECT_EQ(classify_file("/usr/lib/ruby/3.1.0/set.rb", "/"), "standard library||set.rb|");
}

TEST(Origins, KnowFramesWithNoFile) {
  EXPECT_EQ(classify("Array#each", "/app"), "C method|||");
  EXPECT_EQ(classify("SQLite3::Statement#step", "/app"), "C method|sqlite3||database driver");
  EXPECT_EQ(classify("(marking)", "/app"), "GC|||GC");
  EXPECT_EQ(classify("(gem sequel)", "/app"), "gem|sequel||ORM");
}

const std::string server = "serve@/g/gems/puma-6.0/lib/puma.rb@1";
const std::string find = "find@/g/gems/activerecord-7.0/lib/ar.rb@5";
const std::string load = "load@/g/gems/activerecord-7.0/lib/ar.rb@9";
const std::string notify = "notify@/g/gems/activesupport-7.0/lib/as.rb@2";

Profile shop() {
  Profile profile = test::cpu_profile();
  const std::string show = server + " > show@/app/c.rb@";
  add(profile, show + "10 > " + find + " > Array#each > " + load + " > PG::Connection#exec", 40,
      {{"thread", "a"}, {"pid", "1"}});
  add(profile, show + "10 > " + find + " > " + notify, 20, {{"thread", "b"}, {"pid", "1"}});
  add(profile, show + "11 > sum@/app/m.rb@3 > sum@/app/m.rb@3 > Integer#+", 25, {{"thread", "a"}, {"pid", "2"}});
  add(profile, show + "11 > (garbage collection) > (marking)", 10, {{"thread", "c"}, {"pid", "2"}});
  add(profile, server, 5, {{"pid", "2"}});
  return profile;
}

/// "name place self/total" in milliseconds, in order.
std::vector<std::string> rows(const Grouping& grouping) {
  std::vector<std::string> lines;
  for (const auto& [group, self, total, count] : grouping.rows()) {
    lines.push_back(group.name + (group.place.empty() ? "" : " " + group.place) + " " +
                    std::to_string(self / test::period) + "/" + std::to_string(total / test::period));
  }
  return lines;
}

std::vector<std::string> rows(const Profile& profile, By by) {
  return rows(Grouping(profile, find_origins(profile), by));
}

using Lines = std::vector<std::string>;

TEST(Grouping, ChargesTheNearestApplicationLine) {
  EXPECT_EQ(rows(shop(), By::application_line),
            (Lines{"show c.rb:10 60/60", "sum m.rb:3 25/25", "show c.rb:11 10/10", "(outside the application) 5/5"}));
}

TEST(Grouping, ChargesHelpersToTheirCallersCategory) {
  EXPECT_EQ(rows(shop(), By::category),
            (Lines{"database driver 40/40", "application 25/25", "ORM 20/20", "GC 10/10", "other gems 5/5"}));
}

TEST(Grouping, CountsARecursiveMethodOnce) {
  const Lines methods = rows(shop(), By::method);
  EXPECT_EQ(std::ranges::count(methods, "sum m.rb 0/25"), 1);
  EXPECT_EQ(std::ranges::count(methods, "show c.rb 0/95"), 1);
  EXPECT_EQ(methods.front(), "PG::Connection#exec 40/40");
}

TEST(Grouping, ChargesCMethodsToTheLineFileAndGemThatCalledThem) {
  EXPECT_EQ(rows(shop(), By::line).at(1), "sum m.rb:3 25/25");
  EXPECT_EQ(rows(shop(), By::file).front(), "activerecord/lib/ar.rb 40/60");
  EXPECT_EQ(rows(shop(), By::gem), (Lines{"pg 40/40", "(application) 25/95", "activesupport 20/20", "(GC) 10/10",
                                          "puma 5/100", "activerecord 0/60"}));
}

TEST(Grouping, GoesByAnyLabel) {
  const Profile profile = shop();
  EXPECT_EQ(rows(Grouping(profile, "thread")), (Lines{"a 65/65", "b 20/20", "c 10/10", "(none) 5/5"}));
  EXPECT_THROW(Grouping::named(profile, find_origins(profile), "tenant"), UsageError);
}

int64_t kept(const Filters& filters) { return filter(shop(), filters).total(0); }

TEST(Filter, ChoosesSamples) {
  EXPECT_EQ(kept({.focus = Pattern("^find$")}), 60);
  EXPECT_EQ(kept({.focus = Pattern("m\\.rb")}), 25);
  EXPECT_EQ(kept({.ignore = Pattern("PG::|garbage")}), 50);
  EXPECT_EQ(kept({.where = {{"thread", {"a", "b"}}}}), 85);
  EXPECT_EQ(kept({.where = {{"thread", {"a"}}, {"pid", {"2"}}}}), 25);
  EXPECT_EQ(kept({.focus = Pattern("find"), .hide = Pattern("find")}), 60);
}

TEST(Filter, HidesFramesAndKeepsTheirTimeButNotTheirNames) {
  const Profile hidden = filter(shop(), {.hide = Pattern("/gems/|Array|PG|sum")});
  EXPECT_EQ(
      counts_by_names(hidden),
      (Counts{
          {"show", 60}, {"show > Integer#+", 25}, {"show > (garbage collection) > (marking)", 10}, {"(hidden)", 5}}));
  EXPECT_FALSE(hidden.strings.find("sum"));
}

TEST(Filter, FoldsEachRunOfAGem) {
  const Profile folded = filter(shop(), {.fold_gems = true});
  EXPECT_EQ(counts_by_names(folded), (Counts{{"(gem puma) > show > (gem activerecord) > (gem pg)", 40},
                                             {"(gem puma) > show > (gem activerecord) > (gem activesupport)", 20},
                                             {"(gem puma) > show > sum > sum > Integer#+", 25},
                                             {"(gem puma) > show > (garbage collection) > (marking)", 10},
                                             {"(gem puma)", 5}}));
  EXPECT_EQ(rows(folded, By::category), rows(shop(), By::category));
}

TEST(Filter, KeepsTheApplicationAlone) {
  const Profile own = filter(shop(), {.application_only = true});
  EXPECT_EQ(counts_by_names(own), (Counts{{"show", 70}, {"show > sum > sum", 25}, {"(outside the application)", 5}}));
  EXPECT_EQ(rows(own, By::application_line), rows(shop(), By::application_line));
}

Profile release(const std::string& root, int seconds, int64_t steady, int64_t changing) {
  Profile profile = test::cpu_profile({{"app_root", root}});
  profile.metadata.duration = std::chrono::seconds(seconds);
  add(profile, "steady@" + root + "/a.rb@" + std::to_string(seconds), steady);
  add(profile, "changing@" + root + "/a.rb@1", changing);
  return profile;
}

Lines changes_of(const Comparison& comparison) {
  Lines lines;
  for (const Change& change : changes(comparison, {comparison.both, find_origins(comparison.both), By::method})) {
    lines.push_back(change.group.name + " " + comparison.base_scale.format(change.base) + ", " +
                    comparison.current_scale.format(change.current));
  }
  return lines;
}

TEST(Comparison, IsFairToRecordingsOfDifferentLengthsAndReleases) {
  Profile base = release("/r/1", 10, 1000, 500);
  const Profile current = release("/r/2", 2, 200, 300);
  EXPECT_EQ(changes_of(compare(base, current, {})), (Lines{"changing 50.0 ms, 150 ms", "steady 100 ms, 100 ms"}));
  EXPECT_EQ(changes_of(compare(base, current, RequestCounts{100, 40})),
            (Lines{"steady 10.0 ms, 5.00 ms", "changing 5.00 ms, 7.50 ms"}));
  base.metadata.duration = {};
  EXPECT_EQ(std::ranges::count(changes_of(compare(base, current, {})), "changing 33.3%, 60.0%"), 1);
  base.metadata.sample_types.back().name = "wall";
  EXPECT_THROW(compare(base, current, {}), Error);
}

TEST(Scale, FormatsEachUnit) {
  EXPECT_EQ(Scale{.unit = "count"}.format(-1234567), "-1,234,567");
  EXPECT_EQ(Scale{.unit = "count"}.format(-123), "-123");
  EXPECT_EQ((Scale{.factor = 0.5, .unit = "count"}.format(2.5)), "2.5");
  EXPECT_EQ(Scale{.unit = "bytes"}.format(3 << 19), "1.5 MiB");
  EXPECT_EQ(Scale{.unit = "bytes"}.format(1023), "1023 B");
}

/// In `stack`, "NAME@GEM" is a frame of that gem.
bool is_idle(std::string stack, const std::map<std::string, std::string>& labels = {{"state", "blocked"}}) {
  RE2::GlobalReplace(&stack, R"(@([a-z][\w-]*)( >|$))", R"(@/gems/\1-1.0/lib/a.rb@1\2)");
  profile::Profile profile = test::mode_profile(labels.contains("syscall") ? "syscalls" : "wall");
  test::add(profile, stack, 1, labels);
  return without_idle(profile).has_value();
}

constexpr const char* pool_wait = "block in spawn_thread@puma > Thread::ConditionVariable#wait > Thread::Mutex#sleep";

TEST(Idle, IsAThreadThatWaitsForWork) {
  for (const char* stack : {
           pool_wait,
           "select_loop@puma > NIO::Selector#select",
           "<main>@/app/bin/rails@4 > start@railties > Puma::Single#run@puma > Thread#join",
           "<main>@/usr/bin/sidekiq@4 > Sidekiq::CLI#run@sidekiq > IO#wait_readable",
           "Sidekiq::BasicFetch#retrieve_work@sidekiq > with@connection_pool > brpop@redis > IO#wait_readable",
           "block in spawn_thread@activerecord > Kernel#sleep",
           "run@concurrent-ruby > Thread::Queue#pop@<internal:thread_sync>@18",
           "create_timeout_thread@/usr/lib/ruby/3.3.0/timeout.rb@9 > Thread::ConditionVariable#wait",
           "create_timeout_thread@timeout > Thread::ConditionVariable#wait",
       }) {
    EXPECT_TRUE(is_idle(stack)) << stack;
  }
  EXPECT_TRUE(is_idle("reap@puma > Kernel#sleep", {{"state", "gvl"}}));
  EXPECT_TRUE(is_idle(pool_wait, {{"syscall", "futex"}}));
  EXPECT_TRUE(is_idle("(native thread)", {{"syscall", "epoll_wait"}}));
}

TEST(Idle, IsNotAThreadThatWaitsInItsWork) {
  for (const char* stack : {
           "<main>@/app/script.rb@1 > Kernel#sleep",
           "<main>@-e@1 > Thread#join",
           "block in work@/app/worker.rb@3 > Thread::Queue#pop",
           "<main>@/usr/bin/bundle@1 > install@bundler > Thread::Queue#pop",
           "handle_request@puma > call@/app/config.ru@3 > Kernel#sleep",
           "handle_request@puma > call@rack > checkout@activerecord > Thread::ConditionVariable#wait",
           "handle_request@puma > fast_write@puma > IO#wait_writable",
           "run@sequel > PG::Connection#exec",
           "upload@aws-sdk > request@/usr/lib/ruby/3.3.0/net/http.rb@1 > IO#wait_readable",
           "run@puma > Thread::Mutex#synchronize",
           "run@puma > (unresolved) > Kernel#sleep",
       }) {
    EXPECT_FALSE(is_idle(stack)) << stack;
  }
  EXPECT_FALSE(is_idle(pool_wait, {{"state", "gvl"}}));
  EXPECT_FALSE(is_idle(pool_wait, {{"state", "blocked"}, {"endpoint", "A#show"}}));
  EXPECT_FALSE(is_idle(pool_wait, {{"state", "blocked"}, {"job", "MailJob"}}));
  EXPECT_FALSE(is_idle("(native thread)", {{"syscall", "write"}}));
}

}  // namespace
}  // namespace rbpf::analysis
