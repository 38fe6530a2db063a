# Flags for the project's own targets: link `lamina_flags` privately.
add_library(lamina_flags INTERFACE)
target_compile_options(lamina_flags INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-sign-compare
  -fno-semantic-interposition -ffunction-sections -fdata-sections
  $<$<BOOL:${LAMINA_WERROR}>:-Werror>)

# The kernels are vectorised and unrolled by hand, so -O3 would only slow the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

if(LAMINA_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(LAMINA_SANITIZE _GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

# Most of a small file's compile time goes to the standard library's headers, so each folder of the
# target is compiled as one unit. Names in unnamed namespaces must then differ within a folder.
function(lamina_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LAMINA_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
