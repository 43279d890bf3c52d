include(${PROJECT_SOURCE_DIR}/cmake/bpf.cmake)
rbpf_module(probe rbpf_os lib::bpf)
rbpf_skeleton(rbpf_probe rbpf)
