#pragma once

#include <cerrno>
#include <cstdint>
#include <string>

#include "rbpf/base/error.h"

namespace rbpf::formats {

struct MissingFile : Error {
  MissingFile() : Error("No such file or directory", "check the path") {}
};

/// Reads a file, or "-" for standard input, and unpacks it if it is gzipped. Stops early once it has `enough` bytes.
/// Refuses what is too large, or packed too well, to be a profile. Its errors do not name the file.
void read_input(const std::string& path, std::string& contents, size_t enough = SIZE_MAX);

}  // namespace rbpf::formats
