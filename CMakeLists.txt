cmake_minimum_required(VERSION 3.22)
project(rbpf VERSION 0.1.0 DESCRIPTION "A profiler for Ruby processes, built on BPF" LANGUAGES C CXX)

option(RBPF_TESTS "Build the tests and benchmarks" OFF)
option(RBPF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(RBPF_STATIC "Link one fully static executable" OFF)
option(RBPF_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${RBPF_WERROR}>:-Werror>)
if(RBPF_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
if(RBPF_STATIC)
  add_compile_definitions(RBPF_STATIC)
  add_link_options(-static)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/modules.cmake)

# A module links only modules that stand before it.
foreach(module base walk profile analysis formats os ruby probe targets resolve modes session agent tui cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${module}/CMakeLists.txt)
    add_subdirectory(src/${module})
  endif()
endforeach()

if(RBPF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/precompiled_headers.cmake)
