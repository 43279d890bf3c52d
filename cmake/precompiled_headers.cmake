# Parsing the libraries' headers is half of a typical file's compile time, so it is done once for the modules and once
# for the unit tests, which differ in optimization. A compiler cache does better without this.
if(CMAKE_CXX_COMPILER_LAUNCHER OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  return()
endif()

set(common_headers <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <fmt/format.h> <algorithm>
    <chrono> <filesystem> <functional> <map> <memory> <optional> <span> <variant> <vector>)

# rbpf_precompile(NAME DIRECTORY HEADER...) precompiles the headers for the C++ targets of the directories that match.
function(rbpf_precompile name directory)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE lib::absl lib::fmt lib::re2)
  target_precompile_headers(${name} PRIVATE ${ARGN})
  get_directory_property(directories SUBDIRECTORIES)
  list(FILTER directories INCLUDE REGEX "/${directory}$")
  foreach(path IN LISTS directories)
    get_directory_property(targets DIRECTORY ${path} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      get_target_property(sources ${target} SOURCES)
      list(FILTER sources INCLUDE REGEX "\\.c$")
      get_target_property(type ${target} TYPE)
      if(type MATCHES "^(STATIC_LIBRARY|EXECUTABLE)$" AND NOT sources)
        target_precompile_headers(${target} REUSE_FROM ${name})
        # Where a target's flags differ, the compiler reads the headers themselves.
        set_target_properties(${target} PROPERTIES PCH_WARN_INVALID OFF)
      endif()
    endforeach()
  endforeach()
endfunction()

rbpf_precompile(module_headers "src/[a-z]+" ${common_headers})
if(RBPF_TESTS)
  rbpf_precompile(test_headers tests ${common_headers} <gtest/gtest.h>)
  target_compile_options(test_headers PRIVATE -O0)
  find_package(GTest REQUIRED)
  target_link_libraries(test_headers PRIVATE GTest::gtest)
endif()
