#pragma once

#include <iosfwd>
#include <map>
#include <string>

#include "rbpf/profile/profile.h"

namespace rbpf::formats {

/// Writes a gzipped ExportProfilesServiceRequest of OTLP 1.10 or 1.11, with one resource, and a profile for each sample
/// type but `samples`. `id` is the last one's 16 bytes. Numeric labels and timestamps are left out.
void write_otlp(const profile::Profile& profile, const std::map<std::string, std::string>& resource,
                const std::string& id, std::ostream& out);

}  // namespace rbpf::formats
