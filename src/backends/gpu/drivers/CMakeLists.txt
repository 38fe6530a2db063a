# Each folder here is a library of objects with its own headers. They all go into `lamina`.
function(lamina_add_driver name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} OBJECT ${sources})
  lamina_compile_by_folder(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${name} SYSTEM PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE lamina_flags fmt::fmt)
  target_sources(lamina PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
lamina_add_driver(lamina_drivers ${here})
foreach(option LAMINA_GLES LAMINA_OPENCL LAMINA_VULKAN)
  target_compile_definitions(lamina_drivers PRIVATE ${option}=$<BOOL:${${option}}>)
endforeach()

# It needs no headers, so every build has it.
lamina_add_driver(lamina_cuda ${here}/cuda)

if(LAMINA_GLES)
  lamina_add_driver(lamina_gles ${here}/gles ${EGL_INCLUDE_DIR} ${GLES_INCLUDE_DIR})
endif()

if(LAMINA_OPENCL)
  lamina_add_driver(lamina_opencl ${here}/opencl ${OPENCL_INCLUDE_DIR})
endif()

if(LAMINA_VULKAN)
  # volk's variables have the names of Vulkan's functions. From a static library they would take
  # the place of the host program's, hidden or not, so a copy of volk has them in a namespace.
  set(volk ${CMAKE_CURRENT_BINARY_DIR}/volk)
  foreach(name volk.h volk.c)
    file(READ ${VOLK_INCLUDE_DIR}/${name} text)
    string(REPLACE "extern \"C\" {" "namespace lamina::gpu::vulkan {" text "${text}")
    file(GENERATE OUTPUT ${volk}/${name} CONTENT "${text}")
  endforeach()
  lamina_add_driver(lamina_vulkan ${here}/vulkan ${volk} ${VULKAN_INCLUDE_DIR})

  add_library(lamina_glslang MODULE vulkan/glslang/module.cpp)
  set_target_properties(lamina_glslang PROPERTIES PREFIX "")
  target_link_libraries(lamina_glslang PRIVATE
    lamina_flags glslang::SPIRV glslang::glslang glslang::glslang-default-resource-limits)
  # It must not mix with another glslang in the process.
  target_link_options(lamina_glslang PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  add_dependencies(lamina lamina_glslang)
  if(SKBUILD)
    install(TARGETS lamina_glslang LIBRARY DESTINATION lamina COMPONENT lamina)
  endif()
  install(TARGETS lamina_glslang LIBRARY DESTINATION lib/lamina COMPONENT library)
  if(NOT PROJECT_IS_TOP_LEVEL)
    # Another project's programs then run from its build folder as they are.
    target_compile_definitions(lamina_vulkan PRIVATE
      LAMINA_MODULE_BUILD_FOLDER="$<TARGET_FILE_DIR:lamina_glslang>")
  endif()
endif()
