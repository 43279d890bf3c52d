# rbpf_syscall_names(TARGET) lets TARGET `#include "syscalls.inc"`: {number, "name"} for each system call in the headers
# that it is compiled with.
function(rbpf_syscall_names target)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -E -dM -include asm/unistd.h -x c /dev/null
                  OUTPUT_VARIABLE macros COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "#define __NR_[a-z0-9_]+" names "${macros}")
  list(FILTER names EXCLUDE REGEX "__NR_(syscalls|arch_specific_syscall)$")
  list(TRANSFORM names REPLACE "#define __NR_(.+)" "{__NR_\\1, \"\\1\"},")
  list(SORT names)
  list(JOIN names "\n" rows)
  set(directory ${PROJECT_BINARY_DIR}/generated)
  file(CONFIGURE OUTPUT ${directory}/syscalls.inc CONTENT "@rows@\n" @ONLY)
  target_include_directories(${target} SYSTEM PRIVATE ${directory})
endfunction()
