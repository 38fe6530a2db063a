# Flags for the project's own targets: link `lamina_flags` privately.
add_library(lamina_flags INTERFACE)
target_compile_options(lamina_flags INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-sign-compare
  # The kernels are vectorised and unrolled by hand, so -O3 would only slow the build.
  $<$<CONFIG:Release>:-O2>
  $<$<BOOL:${LAMINA_WERROR}>:-Werror>)

if(LAMINA_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(LAMINA_SANITIZE _GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
