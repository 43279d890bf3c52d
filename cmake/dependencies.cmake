find_package(PkgConfig REQUIRED)

# rbpf_library(NAME PACKAGE...) makes the target lib::NAME from pkg-config packages.
function(rbpf_library name)
  pkg_check_modules(${name} REQUIRED QUIET IMPORTED_TARGET GLOBAL ${ARGN})
  add_library(lib::${name} ALIAS PkgConfig::${name})
endfunction()

rbpf_library(absl absl_flat_hash_map absl_flat_hash_set absl_node_hash_map absl_strings absl_time)
rbpf_library(bpf libbpf)
rbpf_library(capstone capstone)
rbpf_library(elf libelf)
rbpf_library(fmt fmt)
rbpf_library(re2 re2)
rbpf_library(zlib zlib)
