find_package(PkgConfig REQUIRED)

# rbpf_library(NAME PACKAGE...) makes the target lib::NAME from pkg-config packages.
function(rbpf_library name)
  pkg_check_modules(${name} REQUIRED QUIET IMPORTED_TARGET GLOBAL ${ARGN})
  if(RBPF_STATIC)
    set_target_properties(PkgConfig::${name} PROPERTIES INTERFACE_LINK_LIBRARIES "${${name}_STATIC_LDFLAGS}")
  endif()
  add_library(lib::${name} ALIAS PkgConfig::${name})
endfunction()

rbpf_library(absl absl_flat_hash_map absl_flat_hash_set absl_node_hash_map absl_strings absl_time)
rbpf_library(bpf libbpf)
rbpf_library(capstone capstone)
rbpf_library(fmt fmt)
rbpf_library(ncurses ncursesw)
rbpf_library(re2 re2)
rbpf_library(zlib zlib)

if(RBPF_STATIC)
  # Debian ships no libfmt.a.
  set_target_properties(PkgConfig::fmt PROPERTIES INTERFACE_LINK_LIBRARIES "" INTERFACE_COMPILE_DEFINITIONS FMT_HEADER_ONLY)
endif()
