# Each library comes from the system where it is installed, else from a pinned release.
include(FetchContent)

# A macro, so that the variables which find_package sets reach the caller.
macro(lamina_require package repository tag)
  FetchContent_Declare(${package}
    GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM
    ${ARGN} FIND_PACKAGE_ARGS GLOBAL)
  FetchContent_GetProperties(${package})
  block(PROPAGATE ${package}_SOURCE_DIR)
    set(CMAKE_SKIP_INSTALL_RULES ON)
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(BUILD_TESTING OFF)
    set(HWY_ENABLE_CONTRIB OFF)
    set(HWY_ENABLE_EXAMPLES OFF)
    set(HWY_ENABLE_INSTALL OFF)
    set(HWY_ENABLE_TESTS OFF)
    FetchContent_MakeAvailable(${package})
  endblock()
endmacro()

find_package(Threads REQUIRED)
lamina_require(fmt fmtlib/fmt 9.1.0)
lamina_require(nlohmann_json nlohmann/json v3.11.2)
lamina_require(hwy google/highway 1.0.3)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

# protozero is headers alone and installs no CMake package.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT PROTOZERO_INCLUDE_DIR)
  lamina_require(protozero mapbox/protozero v1.7.1 SOURCE_SUBDIR include)
  set(PROTOZERO_INCLUDE_DIR ${protozero_SOURCE_DIR}/include)
endif()
