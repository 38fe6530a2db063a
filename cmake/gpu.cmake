# The GPU drivers. Each needs only headers, since its library is opened at run time.
find_path(EGL_INCLUDE_DIR EGL/eglext.h)
find_path(GLES_INCLUDE_DIR GLES3/gl31.h)
find_path(OPENCL_INCLUDE_DIR CL/cl.h)
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan.h)
find_path(VOLK_INCLUDE_DIR volk.c PATH_SUFFIXES volk Volk)
# Debian's package file stops CMake if glslang's command is not installed too.
find_program(GLSLANG_COMMAND NAMES glslangValidator glslang)
if(GLSLANG_COMMAND AND NOT (DEFINED LAMINA_VULKAN AND NOT LAMINA_VULKAN))
  find_package(glslang CONFIG QUIET)
endif()

# An option that is on by default if all the variables named after `packages` are true.
function(lamina_driver_option name api packages)
  set(found ON)
  foreach(variable IN LISTS ARGN)
    if(NOT ${variable})
      set(found OFF)
    endif()
  endforeach()
  option(${name} "Build the driver for ${api}" ${found})
  if(${name} AND NOT found)
    message(FATAL_ERROR "The driver for ${api} needs these, by their names in Debian: ${packages}. "
      "Install them, or leave it out with -D${name}=OFF.")
  elseif(NOT ${name})
    message(STATUS "Building without ${api}, which needs ${packages} and -D${name}=ON")
  endif()
endfunction()

lamina_driver_option(LAMINA_GLES "OpenGL ES" "libegl-dev libgles-dev"
  EGL_INCLUDE_DIR GLES_INCLUDE_DIR)
lamina_driver_option(LAMINA_OPENCL OpenCL opencl-c-headers OPENCL_INCLUDE_DIR)
lamina_driver_option(LAMINA_VULKAN Vulkan
  "libvulkan-dev libvulkan-volk-dev glslang-dev glslang-tools"
  VULKAN_INCLUDE_DIR VOLK_INCLUDE_DIR glslang_FOUND)

# Links the module that compiles for Vulkan into the folder of a target, which looks for it there.
function(lamina_place_modules target)
  if(TARGET lamina_glslang)
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
      COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:lamina_glslang>
        $<TARGET_FILE_DIR:${target}>/$<TARGET_FILE_NAME:lamina_glslang>)
  endif()
endfunction()
