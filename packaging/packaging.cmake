# What is installed beside the executable, and the .deb: `cpack --config build/CPackConfig.cmake`.
set(packaging ${CMAKE_CURRENT_LIST_DIR})

install(FILES ${packaging}/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME rbpf)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} FILES_MATCHING PATTERN *.md)
if(NOT CMAKE_CROSSCOMPILING)
  install(CODE "execute_process(COMMAND \"${packaging}/man-page\" \"$<TARGET_FILE:rbpf>\" COMMAND gzip -9n
                                OUTPUT_FILE \"${PROJECT_BINARY_DIR}/rbpf.1.gz\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${PROJECT_BINARY_DIR}/rbpf.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} rbpf ALL /)
if(TARGET rbpf_agent)
  # These have fixed places, so only the package has them.
  install(FILES ${packaging}/rbpf-agent.service DESTINATION /lib/systemd/system COMPONENT service EXCLUDE_FROM_ALL)
  install(FILES ${packaging}/agent.toml DESTINATION /etc/rbpf COMPONENT service EXCLUDE_FROM_ALL)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} rbpf service /)
  file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/debian/*)
  # dpkg-shlibdeps cannot see what is loaded at run time.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libcurl4, libmicrohttpd12")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "The rbpf project" CACHE STRING "The package's Maintainer field")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "It needs no gem and no restart, and never stops or signals its target.
rbpf agent profiles every Ruby on a host continuously.")
include(CPack)
