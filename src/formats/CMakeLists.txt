rbpf_module(formats rbpf_profile lib::zlib)
target_compile_definitions(rbpf_formats PRIVATE ZLIB_CONST)
