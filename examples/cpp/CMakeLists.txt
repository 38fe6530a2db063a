cmake_minimum_required(VERSION 3.25)
project(lamina_example LANGUAGES CXX)

# The installed copy, or else this checkout.
if(NOT TARGET lamina::lamina)
  find_package(lamina QUIET)
endif()
if(NOT TARGET lamina::lamina)
  add_subdirectory(../.. lamina)
endif()

add_executable(enlarge_frames enlarge_frames.cpp)
set_target_properties(enlarge_frames PROPERTIES CXX_STANDARD 17)
target_link_libraries(enlarge_frames PRIVATE lamina::lamina)

enable_testing()
add_test(NAME enlarge_frames
  COMMAND enlarge_frames ${CMAKE_CURRENT_SOURCE_DIR}/../upscale/upscale.onnx)
set_tests_properties(enlarge_frames PROPERTIES
  PASS_REGULAR_EXPRESSION "frame 3: 320x240, brightness 0\\.7[456]")
