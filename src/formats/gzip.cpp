#include "gzip.h"

#include <array>
#include <new>
#include <ostream>

namespace rbpf::formats {

GzipWriter::GzipWriter(std::ostream& out) : out_(out) {
  constexpr int gzip_header = 16;
  constexpr int default_memory_level = 8;
  if (deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + gzip_header, default_memory_level,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
}

void GzipWriter::compress(std::string_view bytes, int flush) {
  stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream_.avail_in = static_cast<uInt>(bytes.size());
  std::array<char, 1 << 14> buffer;
  do {
    stream_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream_.avail_out = buffer.size();
    deflate(&stream_, flush);
    out_.write(buffer.data(), static_cast<std::streamsize>(buffer.size() - stream_.avail_out));
  } while (stream_.avail_out == 0);
}

}  // namespace rbpf::formats
