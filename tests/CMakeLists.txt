lamina_require(GTest google/googletest release-1.12.1)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(lamina_tests ${sources})
lamina_compile_by_folder(lamina_tests)
lamina_place_modules(lamina_tests)
target_include_directories(lamina_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_include_directories(lamina_tests SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(lamina_tests PRIVATE
  lamina lamina_flags fmt::fmt nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
# The tests' own code is not worth the time that it takes to optimise.
target_compile_options(lamina_tests PRIVATE -O0)
add_test(NAME lamina_tests COMMAND lamina_tests)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp examples)
