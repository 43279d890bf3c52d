// What read_profiles needs from each input format.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

class SampleSink {
 public:
  virtual ~SampleSink() = default;
  /// Asked before a sample's stack is interned.
  virtual bool wants(int64_t timestamp_ns) = 0;
  /// `values` has one entry for each of the file's sample types, in the file's order.
  virtual void add(const profile::Sample& sample, std::span<const int64_t> values) = 0;
};

/// Refers to a file's bytes. Its errors do not name the file.
class Parser {
 public:
  virtual ~Parser() = default;
  /// The sample types are in the file's order.
  virtual profile::Metadata metadata() const = 0;
  virtual size_t default_column() const = 0;
  virtual void parse(profile::Profile& tables, SampleSink& sink) = 0;
};

std::unique_ptr<Parser> pprof_parser(std::string_view bytes);
std::unique_ptr<Parser> collapsed_parser(std::string_view text);

/// Unix time, `end` not included.
struct Interval {
  int64_t start;
  int64_t end;
  bool operator==(const Interval&) const = default;
};

/// When a pprof file was recorded, if its first bytes say so, as rbpf's do.
std::optional<Interval> leading_interval(std::string_view first_bytes);

/// For a frame from a file that does not say what kind it is. rbspy marks C methods by their name.
inline std::string_view guess_mapping(std::string_view name) {
  if (name.ends_with("[c function]")) return profile::cfunc_mapping;
  return name.starts_with('(') && name.ends_with(')') ? profile::synthetic_mapping : profile::ruby_mapping;
}

}  // namespace rbpf::formats
