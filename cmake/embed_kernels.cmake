# Writes OUTPUT, which defines kernel_files() as the files FOLDER/*.kernel.
file(GLOB files "${FOLDER}/*.kernel")
set(rows "")
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  file(READ "${file}" text)
  string(REPLACE "\r" "" text "${text}")
  string(APPEND rows "      {\"${name}\", R\"lamina_kernel(${text})lamina_kernel\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "// Made by embed_kernels.cmake.
#include \"backends/gpu/kernel_files.h\"

std::span<const lamina::gpu::KernelFile> lamina::gpu::kernel_files() {
  static constexpr KernelFile kFiles[] = {
${rows}  };
  return kFiles;
}
")
