#include "rbpf/base/output_file.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <ext/stdio_filebuf.h>
#include <filesystem>
#include <ostream>
#include <random>

#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"

namespace rbpf {
namespace {

Error cannot_write(const std::string& path, int code) {
  return os_error(fmt::format("cannot write '{}'", path), code,
                  code == ENOSPC ? "free some space, or choose another path" : "choose another path");
}

/// A new file beside `path`, removed again unless it is renamed.
class TemporaryFile {
 public:
  TemporaryFile(const std::string& path, mode_t mode)
      : path_(std::filesystem::path(path).replace_filename(fmt::format(".rbpf-{:08x}.tmp", std::random_device()()))),
        fd_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
    if (!fd_) throw cannot_write(path, errno);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  int fd() const { return fd_.get(); }
  bool rename_to(const std::string& path) const { return fsync(fd()) == 0 && rename(path_.c_str(), path.c_str()) == 0; }

 private:
  std::string path_;
  Fd fd_;
};

void stream_to(int fd, const std::string& path, const std::function<void(std::ostream&)>& produce) {
  __gnu_cxx::stdio_filebuf<char> buffer(fcntl(fd, F_DUPFD_CLOEXEC, 0), std::ios::out, 1 << 16);
  std::ostream out(&buffer);
  produce(out);
  // A reader that has seen enough (`| head`) is no failure.
  if (!out.flush() && errno != EPIPE) throw cannot_write(path, errno);
}

}  // namespace

std::optional<Owner> sudo_user() {
  const char* uid = getenv("SUDO_UID");
  const char* gid = getenv("SUDO_GID");
  Owner owner{};
  if (geteuid() == 0 && uid && gid && absl::SimpleAtoi(uid, &owner.uid) && absl::SimpleAtoi(gid, &owner.gid)) {
    return owner;
  }
  return std::nullopt;
}

OutputFile::OutputFile(std::string path, mode_t mode, std::optional<Owner> owner)
    : path_(std::move(path)), mode_(mode), owner_(owner) {
  if (is_stdout()) return;
  Fd handle(open(path_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!handle && (errno != ENOENT || path_.empty())) throw cannot_write(path_, errno);
  struct stat status {};
  fstat(handle.get(), &status);
  // A link that somebody else planted is replaced, not followed.
  if (S_ISLNK(status.st_mode) && (status.st_uid == 0 || status.st_uid == (owner_ ? owner_->uid : geteuid()))) {
    handle = Fd(open(path_.c_str(), O_PATH | O_CLOEXEC));
    fstat(handle.get(), &status);
  }
  if (S_ISDIR(status.st_mode)) throw cannot_write(path_, EISDIR);
  if (S_ISBLK(status.st_mode)) throw cannot_write(path_, EPERM);
  if (handle && !S_ISLNK(status.st_mode) && faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) {
    throw cannot_write(path_, errno);
  }
  // /dev/stdout may lead to a regular file, and must still not be replaced.
  const bool is_descriptor =
      path_.starts_with("/dev/std") || path_.starts_with("/dev/fd/") || path_.starts_with("/proc/");
  if (handle && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode) || is_descriptor)) {
    stream_ = std::make_shared<const Fd>(std::move(handle));
  } else {
    const TemporaryFile trial(path_, mode_);
  }
}

void OutputFile::write(const std::function<void(std::ostream&)>& produce) const {
  if (is_stdout()) return stream_to(STDOUT_FILENO, "standard output", produce);
  if (stream_) {
    const Fd fd(open(fmt::format("/proc/self/fd/{}", stream_->get()).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (!fd) throw cannot_write(path_, errno);
    return stream_to(fd.get(), path_, produce);
  }
  const TemporaryFile file(path_, mode_);
  // A file system without owners is no reason to lose the result.
  if (owner_) std::ignore = fchown(file.fd(), owner_->uid, owner_->gid);
  stream_to(file.fd(), path_, produce);
  if (!file.rename_to(path_)) throw cannot_write(path_, errno);
}

}  // namespace rbpf
