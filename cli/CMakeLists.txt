lamina_require(CLI11 CLIUtils/CLI11 v2.1.2)

# These do not build as part of another CMake project, so they come from the system alone.
find_package(PNG 1.6.31)
find_package(JPEG)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(EXIF_LIBRARY exif)
find_path(SNDFILE_INCLUDE_DIR sndfile.h)
find_library(SNDFILE_LIBRARY sndfile)
if(NOT (PNG_FOUND AND JPEG_FOUND AND EXIF_INCLUDE_DIR AND EXIF_LIBRARY AND SNDFILE_INCLUDE_DIR
    AND SNDFILE_LIBRARY))
  message(FATAL_ERROR "The lamina command needs libpng, libjpeg, libexif and libsndfile (on Debian: "
    "libpng-dev libjpeg-dev libexif-dev libsndfile1-dev). Install them, or leave it out with "
    "-DLAMINA_CLI=OFF.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(lamina_command ${sources})
lamina_compile_by_folder(lamina_command)
lamina_place_modules(lamina_command)
set_target_properties(lamina_command PROPERTIES OUTPUT_NAME lamina)
target_include_directories(lamina_command PRIVATE .)
target_include_directories(lamina_command SYSTEM PRIVATE ${EXIF_INCLUDE_DIR} ${SNDFILE_INCLUDE_DIR})
target_link_libraries(lamina_command PRIVATE lamina lamina_flags
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json PNG::PNG JPEG::JPEG ${EXIF_LIBRARY}
  ${SNDFILE_LIBRARY})
target_link_options(lamina_command PRIVATE LINKER:--gc-sections)
# They run once, and their libraries' templates are slow to optimise.
set_source_files_properties(main.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(SKBUILD)
  install(TARGETS lamina_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT lamina)
else()
  install(TARGETS lamina_command COMPONENT lamina)
endif()
