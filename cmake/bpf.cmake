find_program(BPF_CLANG clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)

# rbpf_skeleton(TARGET NAME) compiles bpf/NAME.bpf.c and lets TARGET `#include "NAME.skel.h"`.
function(rbpf_skeleton target name)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(architecture arm64)
  else()
    set(architecture x86)
  endif()
  set(source ${PROJECT_SOURCE_DIR}/bpf/${name}.bpf.c)
  set(directory ${PROJECT_BINARY_DIR}/generated)
  set(object ${directory}/${name}.bpf.o)
  # v3 has 32-bit jumps, which every supported kernel verifies. The host's <asm/types.h> suits any 64-bit target.
  set(flags -target bpf -mcpu=v3 -O2 -g -ffreestanding -Wall -Wextra -Wno-unused-parameter
      $<$<BOOL:${RBPF_WERROR}>:-Werror> -D__TARGET_ARCH_${architecture}
      -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/vmlinux
      -idirafter /usr/include/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)
  # bpftool's linker leaves out the DWARF, which is most of the object.
  add_custom_command(
    OUTPUT ${directory}/${name}.skel.h
    COMMAND ${CMAKE_COMMAND} -E make_directory ${directory}
    COMMAND ${BPF_CLANG} ${flags} -MD -MF ${object}.d -MT ${directory}/${name}.skel.h -c ${source} -o ${object}.full
    COMMAND ${BPFTOOL} gen object ${object} ${object}.full
    COMMAND ${BPFTOOL} gen skeleton ${object} name ${name}_bpf > ${directory}/${name}.skel.h
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMAND_EXPAND_LISTS)
  target_sources(${target} PRIVATE ${directory}/${name}.skel.h)
  target_include_directories(${target} SYSTEM PRIVATE ${directory})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/bpf)
endfunction()
