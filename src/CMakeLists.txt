file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/backends/gpu/drivers/")
add_library(lamina STATIC ${sources})
add_library(lamina::lamina ALIAS lamina)
lamina_compile_by_folder(lamina)

target_compile_features(lamina INTERFACE cxx_std_17)
target_include_directories(lamina PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_include_directories(lamina SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_compile_definitions(lamina PRIVATE LAMINA_VERSION="${PROJECT_VERSION}")
target_link_libraries(lamina PRIVATE
  lamina_flags fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(backends/gpu/drivers)

# The report page's sources, as one string.
file(GLOB_RECURSE page_sources CONFIGURE_DEPENDS inspect/page/*)
set(embed_page ${PROJECT_SOURCE_DIR}/cmake/embed_page.cmake)
add_custom_command(OUTPUT page_template.cpp
  COMMAND ${CMAKE_COMMAND} -DPAGE=${CMAKE_CURRENT_SOURCE_DIR}/inspect/page/page.html
    -DOUTPUT=page_template.cpp -P ${embed_page}
  DEPENDS ${page_sources} ${embed_page} VERBATIM)
target_sources(lamina PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_template.cpp)

# The GPU kernels' sources, likewise.
set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/backends/gpu/kernels)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${kernels}/*.kernel)
set(embed_kernels ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_custom_command(OUTPUT kernel_files.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${kernels} -DOUTPUT=kernel_files.cpp -P ${embed_kernels}
  DEPENDS ${kernel_sources} ${embed_kernels} VERBATIM)
target_sources(lamina PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Highway compiles each of these several times over, by having it include itself.
list(FILTER sources INCLUDE REGEX "/(cpu|int16)/kernels/")
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(LAMINA_FUZZ)
  # Counters in the innermost loops would tell the fuzzer nothing, and slow every test.
  target_compile_options(lamina PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table
    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/uncounted.txt)
endif()
if(LAMINA_AVX2_ONLY)
  set_source_files_properties(${sources} PROPERTIES
    COMPILE_OPTIONS "-march=haswell;-maes;-DHWY_COMPILE_ONLY_STATIC")
endif()
