# Flags for the project's own targets: link `lamina_flags` privately.
add_library(lamina_flags INTERFACE)
target_compile_options(lamina_flags INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-sign-compare
  # Only the kernels gain from -O3, and it doubles the time to compile the rest.
  $<$<CONFIG:Release>:-O2>
  $<$<BOOL:${LAMINA_WERROR}>:-Werror>)

if(LAMINA_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
