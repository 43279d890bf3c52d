rbpf_module(ruby rbpf_os lib::capstone)
file(GLOB layouts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/layouts/*.json)
rbpf_embed(rbpf_ruby layouts.inc ${layouts})
