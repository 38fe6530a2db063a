# Stands in for both of NVIDIA's libraries, the driver and NVRTC. See docs/cuda.md.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lamina_cuda_emulator SHARED ${sources})
lamina_compile_by_folder(lamina_cuda_emulator)
set_target_properties(lamina_cuda_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(lamina_cuda_emulator PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(lamina_cuda_emulator PRIVATE
  EMULATOR_COMPILER="${CMAKE_CXX_COMPILER}"
  EMULATOR_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
  EMULATOR_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
target_link_libraries(lamina_cuda_emulator PRIVATE lamina_flags ${CMAKE_DL_LIBS})
# The sanitizers cannot follow its fibers. With its own operator new, it stays out of the tests'
# counts of allocations, as a real driver does. Its templates must then be its own too.
target_compile_options(lamina_cuda_emulator PRIVATE -O2 -fno-sanitize=all)
target_link_options(lamina_cuda_emulator PRIVATE
  -fno-sanitize=all -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
