rbpf_module(session rbpf_modes)
target_compile_definitions(rbpf_session PRIVATE RBPF_VERSION="${PROJECT_VERSION}")
