find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOSTRIP NB_SUPPRESS_WARNINGS
  convert.cpp cuda_tensors.cpp deform_conv.cpp module.cpp)
target_link_libraries(_native PRIVATE lamina lamina_flags)
# It must not mix with a shared Lamina in the process.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
lamina_place_modules(_native)
install(TARGETS _native LIBRARY DESTINATION lamina COMPONENT lamina)

# With links to the package's sources beside the module, this build folder works as PYTHONPATH.
set(package ${CMAKE_CURRENT_BINARY_DIR}/lamina)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS lamina/*.py lamina/*.pyi lamina/py.typed)
list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/lamina/ort ${CMAKE_CURRENT_SOURCE_DIR}/lamina/torch)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
