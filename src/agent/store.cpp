#include "rbpf/agent/store.h"

#include <absl/strings/numbers.h>
#include <absl/time/time.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <re2/re2.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "rbpf/base/error.h"
#include "rbpf/os/process.h"

namespace rbpf::agent {
namespace {

namespace fs = std::filesystem;

constexpr mode_t file_mode = 0640;
constexpr mode_t directory_mode = 0750;
constexpr const char* time_format = "%E4Y%m%dT%H%M%SZ";

Error cannot_write(const std::string& path, int code) {
  return os_error(fmt::format("cannot write '{}'", path), code,
                  code == ENOSPC || code == EDQUOT ? "free some space, or lower --max-size" : "choose another --dir");
}

/// Others may be able to write to the directory, so a name must not lead to a file of theirs or to one elsewhere.
Fd open_state(const std::string& path) {
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, file_mode));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw cannot_write(path, errno);
  if (!S_ISREG(status.st_mode) || status.st_nlink != 1)
    throw Error(fmt::format("'{}' is no plain file", path), "delete it");
  return file;
}

bool write_all(const Fd& file, std::string_view bytes) {
  for (off_t done = 0; done < std::ssize(bytes);) {
    const ssize_t written = pwrite(file.get(), bytes.data() + done, bytes.size() - done, done);
    if (written < 0) return false;
    done += written;
  }
  return true;
}

uint64_t in_blocks(uint64_t size) { return (size + 4095) / 4096 * 4096; }

}  // namespace

Bookmark::Bookmark(const std::string& path, uint64_t initial) : file_(open_state(path)) {
  const std::string text = os::read_text(file_, 32);
  // What a crash has garbled starts from the oldest window, so that none is lost.
  if (!absl::SimpleAtoi(text, &number_)) number_ = text.empty() ? initial : 0;
  set(number_);
  fsync(file_.get());
}

// Of a fixed width, so that it needs no new block on a full disk.
void Bookmark::set(uint64_t number) { write_all(file_, fmt::format("{:020}\n", number_ = number)); }

Store::Store(std::string directory, Retention retention) : directory_(std::move(directory)), retention_(retention) {
  claim();
  list();
}

void Store::claim() {
  std::error_code error;
  if (fs::create_directories(directory_, error)) chmod(directory_.c_str(), directory_mode);
  if (error) throw cannot_write(directory_, error.value());
  const std::string path = directory_ + "/.rbpf-agent";
  Fd lock = open_state(path);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw cannot_write(path, errno);
    throw Error(fmt::format("another agent is using '{}'", directory_), "stop it, or choose another --dir");
  }
  if (!RE2::FullMatch(os::read_text(lock, 32), "([0-9a-f]{8})\n", &id_)) {
    if (id_.empty()) id_ = fmt::format("{:08x}", std::random_device()());
    if (!write_all(lock, id_ + '\n') || fsync(lock.get()) != 0) throw cannot_write(path, errno);
  }
  lock_ = std::move(lock);
}

void Store::list() {
  const RE2 own_name(R"((\d{8}T\d{6}Z)-[a-z]+-(\d+)-)" + id_ + R"(\.pb\.gz)");
  std::error_code error;
  for (fs::directory_iterator file(directory_, error); !error && file != fs::end(file); file.increment(error)) {
    StoredWindow window{.path = file->path()};
    std::string stamp;
    absl::Time start;
    struct stat status {};
    if (RE2::FullMatch(file->path().filename().string(), own_name, &stamp, &window.number) &&
        absl::ParseTime(time_format, stamp, &start, nullptr) && lstat(window.path.c_str(), &status) == 0) {
      window.start_ns = absl::ToUnixNanos(start);
      bytes_ += window.bytes = in_blocks(status.st_size);
      windows_.push_back(std::move(window));
    }
  }
  if (error) throw os_error(fmt::format("cannot list '{}'", directory_), error.value(), "choose another --dir");
  std::ranges::sort(windows_, {}, &StoredWindow::number);
  if (!windows_.empty()) next_number_ = windows_.back().number + 1;
}

Bookmark Store::bookmark(const std::string& destination) {
  Bookmark bookmark(fmt::format("{}/.rbpf-sent-{}", directory_, destination), next_number_);
  // It is ahead only if windows were deleted by hand.
  if (bookmark.get() > next_number_) bookmark.set(next_number_);
  return bookmark;
}

const StoredWindow& Store::add(const std::string& mode, int64_t start_ns, std::string_view contents) {
  // The directory was deleted under the agent.
  if (struct stat status{}; fstat(lock_.get(), &status) == 0 && status.st_nlink == 0) claim();
  const std::string stamp = absl::FormatTime(time_format, absl::FromUnixNanos(start_ns), absl::UTCTimeZone());
  const std::string path = fmt::format("{}/{}-{}-{:06}-{}.pb.gz", directory_, stamp, mode, next_number_, id_);
  // Always this name, so that a crash leaves at most one.
  const std::string temporary = directory_ + "/.rbpf-agent.tmp";
  unlink(temporary.c_str());
  const Fd file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file_mode));
  if (!file || !write_all(file, contents) || fsync(file.get()) != 0 || rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    throw cannot_write(directory_, code);
  }
  fsync(Fd(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
  bytes_ += in_blocks(contents.size());
  return windows_.emplace_back(StoredWindow{next_number_++, start_ns, in_blocks(contents.size()), path});
}

size_t Store::prune(int64_t now_ns) {
  size_t count = 0;
  for (; windows_.size() > 1; ++count, windows_.pop_front()) {
    const StoredWindow& oldest = windows_.front();
    // One that is dated far ahead was written under a wrong clock, and would hold back all behind it.
    if (bytes_ <= retention_.max_bytes && std::chrono::abs(Duration(now_ns - oldest.start_ns)) <= retention_.max_age)
      break;
    unlink(oldest.path.c_str());
    bytes_ -= oldest.bytes;
  }
  return count;
}

}  // namespace rbpf::agent
