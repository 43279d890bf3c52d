#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <zlib.h>

#include <deque>
#include <random>
#include <sstream>

#include "../profile/builder.h"
#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"
#include "rbpf/formats/collapsed.h"
#include "rbpf/formats/graphs.h"
#include "rbpf/formats/pprof.h"
#include "rbpf/formats/read.h"
#include "rbpf/formats/summary.h"
#include "rbpf/formats/text_table.h"
#include "rbpf/formats/viewers.h"

namespace rbpf::formats {
namespace {

using namespace profile;
using test::add;
using test::Counts;
using test::counts_by_names;
using Lines = std::vector<std::string>;

constexpr int64_t second = 1'000'000'000;

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) { EXPECT_EQ(write(fd_.get(), bytes.data(), bytes.size()), bytes.size()); }
  std::string path() const { return "/proc/self/fd/" + std::to_string(fd_.get()); }

 private:
  Fd fd_{memfd_create("profile", 0)};
};

Profile read(const Lines& contents, const ReadOptions& options = {}) {
  std::deque<MemoryFile> files;
  Lines paths;
  for (const std::string& bytes : contents) paths.push_back(files.emplace_back(bytes).path());
  return read_profiles(paths, options);
}

std::string written(const Profile& profile, void (*write)(const Profile&, std::ostream&) = write_pprof) {
  std::ostringstream out;
  write(profile, out);
  return out.str();
}

std::string gunzipped(const std::string& bytes) {
  gzFile file = gzopen(MemoryFile(bytes).path().c_str(), "rb");
  std::string plain(1 << 20, 0);
  plain.resize(gzread(file, plain.data(), plain.size()));
  gzclose(file);
  return plain;
}

/// With over 127 frames, location ids differ in length, and one's last byte can be the whole of another.
Profile random_profile(unsigned seed, int samples, unsigned frames) {
  std::mt19937 random(seed);
  Profile profile = test::cpu_profile({{"app_root", "/app"}, {"command", "ruby a=b"}});
  const auto text_of = [](unsigned n) { return "m" + std::to_string(n / 3) + "@/app/f.rb@" + std::to_string(n); };
  for (unsigned n = 0; n < frames; ++n) test::frame(profile, text_of(n));
  for (int i = 0; i < samples; ++i) {
    std::string stack;
    for (auto depth = random() % 6; depth > 0; --depth)
      stack += text_of((random() % 3 + random() % 3 * 128) % frames) + " > ";
    add(profile, stack, static_cast<int64_t>(1 + random() % 1000),
        {{"pid", std::to_string(random() % 3)}, {"thread", "t"}},
        random() % 2 == 0 ? 0 : profile.metadata.start_ns + i);
  }
  return profile;
}

/// All that a sample holds, with no ids.
std::map<std::string, int64_t> contents_of(const Profile& profile) {
  std::map<std::string, int64_t> contents;
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    std::ostringstream key;
    for (const FrameId id : profile.frames_of(sample.stack)) {
      const Function& function = profile.function_of(id);
      key << profile.text(function.name) << profile.text(function.file) << profile.mapping_of(function)
          << function.first_line << ':' << profile.frames[id].line << ' ';
    }
    for (const Label& label : profile.label_sets[sample.labels])
      key << profile.text(label.key) << profile.value_of(label);
    key << ' ' << sample.timestamp_ns << ' ' << profile.values(index).front();
    contents[key.str()] += profile.amount(index);
  });
  return contents;
}

TEST(Pprof, ReadsBackWhatItWrote) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const Profile profile = random_profile(seed, 300, 400);
    const Profile copy = read({written(profile)});
    ASSERT_EQ(contents_of(copy), contents_of(profile)) << "seed " << seed;
    EXPECT_EQ(copy.metadata.facts, profile.metadata.facts);
    EXPECT_EQ(copy.metadata.sample_types, profile.metadata.sample_types);
    EXPECT_EQ(std::tie(copy.metadata.start_ns, copy.metadata.duration, copy.metadata.period),
              std::tie(profile.metadata.start_ns, profile.metadata.duration, profile.metadata.period));
  }
}

TEST(Pprof, RefusesAGzipFileCutAnywhere) {
  const std::string whole = written(random_profile(1, 5, 6));
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_THROW(read({whole.substr(0, size)}), Error) << size;
}

TEST(Pprof, DamagedFilesAreRefusedOrCanBeShownInEveryFormat) {
  const std::string whole = gunzipped(written(random_profile(2, 8, 6)));
  std::mt19937 random(3);
  int refused = 0;
  const int rounds = 600;
  for (int round = 0; round < rounds; ++round) {
    std::string damaged = whole;
    for (auto count = 1 + random() % 3; count > 0; --count)
      damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      const Profile profile = read({damaged});
      for (const auto write : {write_pprof, write_collapsed, write_speedscope, write_firefox, write_callgrind})
        written(profile, write);
      std::ostringstream out;
      write_summary(Report(profile), out);
      write_flamegraph(Report(profile), out);
      write_html(Report(profile), out);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

std::string window(int64_t start_second, const std::string& method) {
  Profile profile = test::cpu_profile();
  profile.metadata.start_ns = start_second * second;
  profile.metadata.duration = std::chrono::seconds(10);
  add(profile, method, 1);
  return written(profile);
}

TEST(Read, CountsTimeWithoutGapsOrOverlaps) {
  const Profile merged = read({window(200, "c"), window(100, "a"), window(105, "b")});
  EXPECT_EQ(merged.metadata.start_ns, 100 * second);
  EXPECT_EQ(merged.metadata.duration, std::chrono::seconds(25));
}

TEST(Read, TakesWindowsByTheirMiddle) {
  const Lines windows = {window(120, "c"), window(100, "a"), window(110, "b")};
  const Moment cut{114 * second};
  EXPECT_EQ(counts_by_names(read(windows, {.until = cut})), (Counts{{"a", 1}}));
  const Profile rest = read(windows, {.since = cut});
  EXPECT_EQ(counts_by_names(rest), (Counts{{"b", 1}, {"c", 1}}));
  EXPECT_EQ(rest.metadata.duration, std::chrono::seconds(20));
  EXPECT_EQ(counts_by_names(read(windows, {.since = Moment{20 * second, true}})), (Counts{{"c", 1}}));
  EXPECT_THROW(read({windows[2]}, {.since = cut}), Error);
}

TEST(Read, CutsATimelineExactly) {
  Profile profile = test::cpu_profile();
  for (int i = 0; i < 10; ++i)
    add(profile, "m" + std::to_string(i), 1, {}, profile.metadata.start_ns + i * second / 10);
  const Profile part = read({written(profile)}, {Moment{second / 5, true}, Moment{second * 2 / 5, true}});
  EXPECT_EQ(counts_by_names(part), (Counts{{"m2", 1}, {"m3", 1}}));
  EXPECT_EQ(part.metadata.duration.count(), second / 5);
  EXPECT_FALSE(part.strings.find("m1"));
}

TEST(Read, CutsAStretchOfWallTime) {
  Profile profile = test::mode_profile("wall");
  add(profile, "sleep", 700, {}, profile.metadata.start_ns + 800 * test::period);
  const auto between = [&](int64_t from, int64_t to) {
    const Profile part = read({written(profile)}, {Moment{from * test::period, true}, Moment{to * test::period, true}});
    EXPECT_EQ(part.total(1), part.total(0) * test::period);
    return part.total(0);
  };
  EXPECT_EQ(between(0, 101), 0);
  EXPECT_EQ(between(101, 300), 199);
  EXPECT_EQ(between(300, 400), 100);
  EXPECT_EQ(between(400, 1000), 401);
}

TEST(Read, PassesOverAFileThatWasPruned) {
  const MemoryFile kept(window(100, "a"));
  const Lines files = {"/proc/self/pruned.pb.gz", kept.path()};
  EXPECT_EQ(counts_by_names(read_profiles(files, {.skips_deleted = true})), (Counts{{"a", 1}}));
  EXPECT_EQ(counts_by_names(read_profiles(files, {.since = Moment{1}, .skips_deleted = true})), (Counts{{"a", 1}}));
  EXPECT_THROW(read_profiles(files), Error);
  EXPECT_THROW(list_profiles(files), Error);
}

/// Less the line of facts.
std::string summary_of(const Profile& profile) {
  std::ostringstream out;
  write_summary(Report(profile), out);
  std::string text = out.str();
  const size_t start = text.find('\n');
  return text.erase(start, text.find('\n', start + 1) - start);
}

TEST(Summary, ShowsWhoHeldTheGvl) {
  Profile profile = test::mode_profile("gvl");
  add(profile, "export@/app/a.rb@3 > String#gsub", 450, {{"endpoint", "A#export"}, {"thread", "tp 1"}});
  add(profile, "perform@/app/b.rb@7", 50, {{"job", "MailJob"}, {"thread", "tp 2"}});
  EXPECT_EQ(summary_of(profile), R"(GVL delay: 500 ms in 500 samples over 1.00 s (0.50 threads waiting)

share    delay  endpoints and jobs that held the GVL  your top line in it
90.0%   450 ms  A#export                              a.rb:3 (100.0%)
10.0%  50.0 ms  MailJob                               b.rb:7 (100.0%)

share    delay  your lines that held the GVL           mostly
90.0%   450 ms  a.rb:3                        export   application
10.0%  50.0 ms  b.rb:7                        perform  application

Held by thread: tp 1 90.0%, tp 2 10.0%
By category: application 100.0%

 self    delay  total  methods that held the GVL
90.0%   450 ms  90.0%  String#gsub
10.0%  50.0 ms  10.0%  perform                    b.rb
)");
}

TEST(Summary, NamesWhatEachModeCounts) {
  const auto has = [](const std::string& mode, const std::map<std::string, std::string>& labels, const Lines& parts) {
    Profile profile = test::mode_profile(mode);
    add(profile, "load@/app/a.rb@3 > File.stat", 1500, labels);
    const std::string text = summary_of(profile);
    for (const std::string& part : parts) EXPECT_NE(text.find(part), std::string::npos) << part << " in\n" << text;
  };
  has("alloc", {},
      {"allocated objects: 1,500,000,000 in 1,500 samples over 1.00 s (1,500,000,000 per second)", "objects  your"});
  has("exceptions", {{"exception", "Errno::ENOENT"}},
      {"exceptions: 1,500 over 1.00 s (1,500 per second)", "100.0%   1,500  Errno::ENOENT  a.rb:3 (100.0%)",
       "raises   total  raised at\n100.0%   1,500  100.0%  load       a.rb:3"});
  has("syscalls", {{"syscall", "stat"}},
      {"system calls: 1.50 s in 1,500 calls over 1.00 s\n", "time  calls  syscall", "1.50 s  1,500  stat"});
}

TEST(Summary, SaysThatAStormWasSampled) {
  Profile calm = test::mode_profile("exceptions");
  calm.metadata.facts["unwalked_events"] = "0";
  add(calm, "a", 1);
  Profile storm = calm;
  storm.metadata.facts["unwalked_events"] = "5";
  EXPECT_EQ(summary_of(calm).find("estimates"), std::string::npos);
  EXPECT_NE(summary_of(read({written(calm), written(storm)})).find("estimates"), std::string::npos);
}

TEST(Summary, FitsOneScreen) {
  for (const char* mode : {"cpu", "wall", "gvl", "alloc", "exceptions", "syscalls"}) {
    Profile profile = test::mode_profile(mode);
    profile.metadata.facts.insert({{"lost_samples", "1"}, {"hidden_idle", "1"}});
    for (int i = 1; i <= 30; ++i) {
      const std::string n = std::to_string(i);
      add(profile, fmt::format("m{0}@/app/a.rb@{0}", i), i,
          {{"endpoint", n}, {"exception", n}, {"syscall", n}, {"tid", n}, {"thread", n}, {"state", "gvl"}});
    }
    EXPECT_EQ(std::ranges::count(summary_of(profile), '\n') + 1, 23) << summary_of(profile);
  }
}

TEST(Summary, PointsToWallModeOnlyIfEveryThreadMostlyWaited) {
  Profile profile = test::mode_profile("cpu");
  for (const char* tid : {"1", "2", "3"}) add(profile, "m@/app/a.rb@1", 300, {{"tid", tid}});
  EXPECT_NE(summary_of(profile).find("more than 30.0% of the time; --mode wall"), std::string::npos);
  add(profile, "m@/app/a.rb@1", 300, {{"tid", "1"}});
  EXPECT_EQ(summary_of(profile).find("--mode wall"), std::string::npos);
}

TEST(Moment, ReadsEachForm) {
  setenv("TZ", "Etc/GMT-2", 1);
  const int64_t midnight = 1'798'848'000 * second;  // 2027-01-02 UTC
  const int64_t now = midnight + 12 * 3600 * second;
  EXPECT_EQ(parse_moment("15m", now).ns, now - 900 * second);
  EXPECT_EQ(parse_moment("2027-01-02T00:00:01Z", now).ns, midnight + second);
  for (const char* text : {"02:00", "02:00:00", "2027-01-02 02:00", "2027-01-02T03:00:00+03:00"}) {
    EXPECT_EQ(parse_moment(text, now).ns, midnight) << text;
  }
  EXPECT_TRUE(parse_moment("+2.5s", now).from_start);
  for (const char* text : {"", "yesterday", "25:00", "01/02/2027", "-5m", "+"})
    EXPECT_THROW(parse_moment(text, now), UsageError) << text;
}

TEST(Collapsed, ReadsFilesAsPeopleSaveThem) {
  const Counts expected = {{"a > block (2 levels) in b", 3}, {"#<Class:X>#c", 4}};
  for (const char* text :
       {"a;block (2 levels) in b 3\n#<Class:X>#c 4\n",
        "\xEF\xBB\xBF"
        "a;block (2 levels) in b 3\r\n\r\n#<Class:X>#c 4\r\n",
        "\n \n# a comment\na;block (2 levels) in b\t1 \r#<Class:X>#c  4\ra;block (2 levels) in b; 2"}) {
    EXPECT_EQ(counts_by_names(read({text})), expected) << text;
  }
  for (const char* text : {"a;b 3\na;b", "a 1.5\n", "a -1\n", "12\n", "a 99999999999999999999\n",
                           "a 4611686018427387903\nb 4611686018427387903\n"}) {
    EXPECT_THROW(read({text}), Error) << text;
  }
}

TEST(Collapsed, WritesSamplesWhileTheyAllWeighTheSame) {
  Profile profile = test::cpu_profile();
  add(profile, "z@a.rb@1 > a;b", 2);
  add(profile, "z@a.rb@2 > a;b", 3);
  add(profile, "y", 1);
  add(profile, "", 7);
  EXPECT_EQ(written(profile, write_collapsed), "(no stack) 7\ny 1\nz;a\\x3Bb 5\n");
  profile.metadata.period = 0;
  EXPECT_EQ(written(profile, write_collapsed), "(no stack) 7000000\ny 1000000\nz;a\\x3Bb 5000000\n");
}

TEST(Formats, NeedNoRecursionForADeepStack) {
  Profile profile = test::cpu_profile();
  const FrameId frame = test::frame(profile, "f@/app/a.rb@1");
  StackId stack = StackId::empty;
  for (int depth = 0; depth < 60'000; ++depth) stack = profile.push(stack, frame);
  const int64_t values[] = {1, test::period};
  profile.add({stack}, values);
  EXPECT_EQ(read({written(profile, write_collapsed)}).stacks.size(), 60'001);
  EXPECT_EQ(read({written(profile)}).stacks.size(), 60'001);
  EXPECT_LT(written(profile, write_callgrind).size(), 500);
}

TEST(TextTable, ShortensTheWidestTextFromItsStart) {
  const TextTable table{1, {{"n", "name", "place"}, {"10", "Größe::Überlang#méthode", "a.rb"}}};
  EXPECT_EQ(table.lines(), (Lines{" n  name                     place", "10  Größe::Überlang#méthode  a.rb"}));
  EXPECT_EQ(table.lines(21), (Lines{" n  name        place", "10  …g#méthode  a.rb"}));
}

}  // namespace
}  // namespace rbpf::formats
