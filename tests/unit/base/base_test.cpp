#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "rbpf/base/duration.h"
#include "rbpf/base/error.h"
#include "rbpf/base/output_file.h"
#include "rbpf/base/text.h"
#include "rbpf/base/watchdog.h"

namespace rbpf {
namespace {

using namespace std::chrono_literals;

TEST(Duration, ReadsEachDocumentedForm) {
  EXPECT_EQ(parse_duration("30"), 30s);
  EXPECT_EQ(parse_duration("0.25"), 250ms);
  EXPECT_EQ(parse_duration("2.5s"), 2500ms);
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("5m"), 5min);
  EXPECT_EQ(parse_duration("1h"), 1h);
}

TEST(Duration, RefusesWhatMakesNoSense) {
  for (const char* text : {"", "0", "0s", "-1", "-5s", "abc", "5x", "inf", "nan", "1e99", "1m30", "999999999h"}) {
    EXPECT_THROW(parse_duration(text), UsageError) << text;
  }
}

TEST(Duration, IsShownInAFittingUnit) {
  EXPECT_EQ(format_duration(850us), "850 µs");
  EXPECT_EQ(format_duration(12340us), "12.3 ms");
  EXPECT_EQ(format_duration(-4560ms), "-4.56 s");
  EXPECT_EQ(format_duration(150min), "2.50 h");
}

TEST(Printable, KeepsText) { EXPECT_EQ(printable("Größe#名前 \\ 😀"), "Größe#名前 \\ 😀"); }

TEST(Printable, EscapesControlsAndInvalidBytes) {
  EXPECT_EQ(printable("a\nb\033[2J\x7f"), "a\\x0Ab\\x1B[2J\\x7F");
  EXPECT_EQ(printable("\x82\xa0"), "\\x82\\xA0");                                // Shift_JIS
  EXPECT_EQ(printable("\xc2\x9b"), "\\xC2\\x9B");                                // a C1 escape
  EXPECT_EQ(printable("\xe0\x80\x80"), "\\xE0\\x80\\x80");                       // overlong
  EXPECT_EQ(printable("\xed\xa0\x80"), "\\xED\\xA0\\x80");                       // a surrogate
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), "\\xF4\\x90\\x80\\x80");              // past Unicode
  EXPECT_EQ(printable(std::string_view("a\0\xe5\x90", 4)), "a\\x00\\xE5\\x90");  // cut short
}

TEST(OutputFile, KeepsTheOldFileWhenWritingFails) {
  const std::filesystem::path directory = testing::TempDir() + "rbpf-output-" + std::to_string(getpid());
  std::filesystem::create_directory(directory);
  const OutputFile file(directory / "out");
  EXPECT_TRUE(std::filesystem::is_empty(directory));

  file.write([](std::ostream& out) { out << "old"; });
  const auto fail_midway = [](std::ostream& out) {
    out << "new" << std::flush;
    throw Error("cause", "remedy");
  };
  EXPECT_THROW(file.write(fail_midway), Error);

  std::string content;
  std::ifstream(file.path()) >> content;
  EXPECT_EQ(content, "old");
  EXPECT_EQ(std::filesystem::remove_all(directory), 2U);
}

TEST(OutputFile, RefusesABadPathAtOnce) {
  EXPECT_THROW(OutputFile("/nonexistent/out"), Error);
  EXPECT_THROW(OutputFile("/tmp"), Error);
  EXPECT_THROW(OutputFile(""), Error);
}

TEST(OutputFile, ReportsAFullDevice) {
  EXPECT_THROW(OutputFile("/dev/full").write([](std::ostream& out) { out << "x"; }), Error);
}

TEST(Watchdog, TakesTheLoopOverFromAStuckCall) {
  const auto busy = std::make_shared<std::atomic<bool>>(false);
  const auto released = std::make_shared<std::atomic<bool>>(false);
  std::atomic<int> starts = 0;
  std::atomic<int> ends = 0;
  watchdog::run([&] {
    ++starts;
    if (!*busy) watchdog::guard(busy, [released] { released->wait(false); });
    ++ends;
  });
  *released = true;
  released->notify_all();
  while (*busy) usleep(1000);
  usleep(50'000);
  EXPECT_EQ(starts, 2);
  EXPECT_EQ(ends, 1);
}

TEST(Watchdog, PassesErrorsOn) {
  const auto busy = std::make_shared<std::atomic<bool>>(false);
  EXPECT_THROW(watchdog::run([&] { watchdog::guard(busy, [] { throw Error("cause", "remedy"); }); }), Error);
  EXPECT_FALSE(*busy);
}

}  // namespace
}  // namespace rbpf
