cmake_minimum_required(VERSION 3.25)
project(lamina_camera_example LANGUAGES CXX)

# The installed copy, or else this checkout.
if(NOT TARGET lamina::lamina)
  find_package(lamina QUIET)
endif()
if(NOT TARGET lamina::lamina)
  add_subdirectory(../.. lamina)
endif()

find_library(EGL_LIBRARY EGL REQUIRED)
find_library(GLES_LIBRARY GLESv2 REQUIRED)
add_executable(camera_to_screen camera_to_screen.cpp)
set_target_properties(camera_to_screen PROPERTIES CXX_STANDARD 17)
target_link_libraries(camera_to_screen PRIVATE lamina::lamina ${EGL_LIBRARY} ${GLES_LIBRARY})

enable_testing()
foreach(precision f32 f16)
  add_test(NAME camera_to_screen_${precision}
    COMMAND camera_to_screen ${CMAKE_CURRENT_SOURCE_DIR}/../upscale/upscale.onnx ${precision})
  set_tests_properties(camera_to_screen_${precision} PROPERTIES
    ENVIRONMENT LAMINA_CACHE_DIR=none
    PASS_REGULAR_EXPRESSION "frame 3: the screen is within [012] levels")
endforeach()
