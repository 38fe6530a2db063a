lamina_require(CLI11 CLIUtils/CLI11 v2.1.2)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(lamina_command ${sources})
set_target_properties(lamina_command PROPERTIES OUTPUT_NAME lamina)
target_link_libraries(lamina_command PRIVATE lamina lamina_flags CLI11::CLI11 fmt::fmt)

if(SKBUILD)
  install(TARGETS lamina_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT lamina)
else()
  install(TARGETS lamina_command COMPONENT lamina)
endif()
