# The library that is installed, with its headers and its packages for CMake and pkg-config. The
# command, the Python module and the tests hold the static one, and so need no other file.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
# CMake wants a source of every library.
file(GENERATE OUTPUT shared.cpp CONTENT "")
add_library(lamina_shared SHARED ${PROJECT_BINARY_DIR}/shared.cpp)
target_link_libraries(lamina_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,lamina>)
target_link_options(lamina_shared PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections)
target_compile_features(lamina_shared INTERFACE cxx_std_17)
target_include_directories(lamina_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The C++ structs grow from release to release, so its programs must be built again.
set_target_properties(lamina_shared PROPERTIES OUTPUT_NAME lamina EXPORT_NAME lamina
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${exports})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lamina)
install(TARGETS lamina_shared EXPORT lamina LIBRARY COMPONENT library)
install(DIRECTORY include/lamina TYPE INCLUDE COMPONENT library)
install(EXPORT lamina NAMESPACE lamina:: FILE lamina-config.cmake DESTINATION ${package}
  COMPONENT library)
write_basic_package_version_file(lamina-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lamina-config-version.cmake DESTINATION ${package}
  COMPONENT library)

# By its own place, so that it holds under any prefix.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/lamina.pc.in lamina.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lamina.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT library)
