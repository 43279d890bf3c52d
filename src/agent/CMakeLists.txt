# libcurl and libmicrohttpd are loaded on first use, which a static executable cannot do.
if(RBPF_STATIC)
  return()
endif()

pkg_check_modules(http REQUIRED QUIET libcurl libmicrohttpd)
rbpf_module(agent rbpf_session rbpf_formats ${CMAKE_DL_LIBS})
target_include_directories(rbpf_agent SYSTEM PRIVATE ${http_INCLUDE_DIRS})
target_compile_definitions(rbpf_agent PRIVATE RBPF_VERSION="${PROJECT_VERSION}")
