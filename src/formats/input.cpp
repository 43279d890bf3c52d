#include "input.h"

#include <fcntl.h>
#include <zlib.h>

#include <array>
#include <memory>

#include "rbpf/base/error.h"
#include "rbpf/base/fd.h"

namespace rbpf::formats {
namespace {

// A timeline of one deep recursion packs about 300 to 1, and a gzip bomb 1,000 to 1.
constexpr size_t max_bytes = size_t{2} << 30;
constexpr size_t max_ratio = 500;
constexpr size_t max_bytes_at_any_ratio = 64 << 20;

void check_size(size_t unpacked, off_t packed) {
  if (unpacked > max_bytes) {
    throw Error("it holds more than the limit of 2 GiB", "record in several shorter files, which rbpf report merges");
  }
  // A pipe does not tell how much was read from it.
  if (unpacked > max_bytes_at_any_ratio && packed >= 0 && unpacked / max_ratio > static_cast<size_t>(packed)) {
    throw Error("it unpacks past the limit of 64 MiB at over 500 times its size, as a gzip bomb does",
                "if it really is a profile, gunzip it first");
  }
}

void check_stream(gzFile file) {
  int code = Z_OK;
  gzerror(file, &code);
  if (code == Z_ERRNO) throw os_error("reading failed", errno, "check the path");
  if (code == Z_BUF_ERROR) throw Error("its gzip data is cut short", "copy or record it again");
  if (code != Z_OK) throw Error("its gzip data is corrupt", "copy or record it again");
}

}  // namespace

void read_input(const std::string& path, std::string& contents, size_t enough) {
  Fd fd(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd && errno == ENOENT) throw MissingFile();
  if (!fd) {
    throw Error(std::generic_category().message(errno),
                errno == EACCES ? "run as its owner, or with sudo" : "check the path");
  }
  // zlib passes on as it is whatever is not gzipped.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzdopen(fd.release(), "rb"), gzclose);
  if (!file) throw std::bad_alloc();
  contents.clear();
  std::array<char, 1 << 17> chunk;
  while (contents.size() < enough) {
    const int count = gzread(file.get(), chunk.data(), static_cast<unsigned>(std::min(chunk.size(), enough)));
    if (count <= 0) return check_stream(file.get());
    check_size(contents.size() + count, gzoffset(file.get()));
    contents.append(chunk.data(), count);
  }
}

}  // namespace rbpf::formats
