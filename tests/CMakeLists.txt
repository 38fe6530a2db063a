lamina_require(GTest google/googletest release-1.12.1)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(cuda_emulator|fuzz|full/docs/programs)/")
# These call the APIs themselves. A build that lacks a driver fails the other GPU tests.
if(NOT (LAMINA_GLES AND LAMINA_OPENCL AND LAMINA_VULKAN))
  list(FILTER sources EXCLUDE REGEX "/gpu/(driver_failures|gl_[a-z_]+)_test")
endif()
if(CMAKE_CROSSCOMPILING)
  # Only the processor's kernels differ there, and no GPU driver is at hand.
  list(FILTER sources EXCLUDE REGEX "/backends/(cuda|cuda_headers|gpu)/")
endif()
find_path(CUDA_INCLUDE_DIR nvrtc.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(NOT EXISTS ${CUDA_INCLUDE_DIR}/cuda.h)
  message(STATUS "Without the CUDA toolkit, no test compares Lamina's declarations with it")
  list(FILTER sources EXCLUDE REGEX "/cuda_headers/")
endif()
add_executable(lamina_tests ${sources})
lamina_compile_by_folder(lamina_tests)
lamina_place_modules(lamina_tests)
target_include_directories(lamina_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_include_directories(lamina_tests SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR}
  ${PROJECT_BINARY_DIR}/src/backends/gpu/drivers/volk)
if(CUDA_INCLUDE_DIR)
  # Last, since the toolkit has its own copy of OpenCL's headers.
  target_compile_options(lamina_tests PRIVATE -idirafter${CUDA_INCLUDE_DIR})
endif()
target_link_libraries(lamina_tests PRIVATE
  lamina lamina_flags fmt::fmt nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
# The tests' own code is not worth the time that it takes to optimise.
target_compile_options(lamina_tests PRIVATE -O0)
add_test(NAME lamina_tests COMMAND lamina_tests)

add_subdirectory(cuda_emulator)
add_dependencies(lamina_tests lamina_cuda_emulator)

add_subdirectory(fuzz)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp examples)
if(LAMINA_GLES)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples/camera camera)
endif()
