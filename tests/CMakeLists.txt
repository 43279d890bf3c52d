find_package(GTest REQUIRED)

# One executable per directory of unit/, linked with the module of that name.
file(GLOB directories LIST_DIRECTORIES true CONFIGURE_DEPENDS unit/*)
add_custom_target(unit_tests)
foreach(directory IN LISTS directories)
  get_filename_component(module ${directory} NAME)
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
  add_executable(${module}_test ${sources})
  target_link_libraries(${module}_test PRIVATE rbpf_${module} GTest::gtest_main)
  # A test's speed does not matter, and its build time does.
  target_compile_options(${module}_test PRIVATE -O0)
  add_test(NAME ${module} COMMAND ${module}_test)
  add_dependencies(unit_tests ${module}_test)
endforeach()
