# libFuzzer's targets. See docs/testing.md.
set(includes .. ${PROJECT_SOURCE_DIR}/cli ${PROJECT_SOURCE_DIR}/src)
include_directories(SYSTEM ${PROTOZERO_INCLUDE_DIR})
if(NOT LAMINA_FUZZ)
  # Never built, but it tells clang-tidy how to read them.
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(lamina_fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(lamina_fuzz_sources PRIVATE ${includes})
  target_link_libraries(lamina_fuzz_sources PRIVATE lamina lamina_flags fmt::fmt)
  return()
endif()

function(lamina_add_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp ${ARGN})
  target_include_directories(fuzz_${name} PRIVATE ${includes})
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE lamina lamina_flags fmt::fmt)
endfunction()

set(cli ${PROJECT_SOURCE_DIR}/cli)
lamina_add_fuzzer(npy ${cli}/npy.cpp ${cli}/elements.cpp ${cli}/messages.cpp ${cli}/text.cpp)
lamina_add_fuzzer(onnx message_mutator.cpp)
lamina_add_fuzzer(scales)
