# Only its demanglers. It is a static library everywhere.
find_library(IBERTY iberty REQUIRED)
rbpf_module(native rbpf_os lib::absl lib::re2 lib::zlib ${IBERTY})
