#include "backends/gpu/drivers/vulkan/compiler.h"

#include <vector>

#include "backends/gpu/drivers/library.h"
#include "backends/gpu/drivers/vulkan/glslang/module.h"
#include "base/error.h"
#include "base/os.h"

namespace lamina::gpu::vulkan {
namespace {

constexpr const char* kModuleName = "lamina_glslang.so";

/// Where the module may be, for a binary in `folder`.
std::vector<std::filesystem::path> module_folders(const std::filesystem::path& folder) {
  const std::filesystem::path prefix = folder.parent_path();
  std::vector<std::filesystem::path> folders = {folder, prefix / "lib/lamina", prefix / "lamina"};
  // pip puts the command in PREFIX/bin, and the module in the package.
  for (const char* libraries : {"lib", "lib64"}) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(prefix / libraries, error), end;
         !error && entry != end; entry.increment(error)) {
      if (entry->path().filename().string().starts_with("python")) {
        folders.push_back(entry->path() / "site-packages/lamina");
        folders.push_back(entry->path() / "dist-packages/lamina");
      }
    }
  }
#ifdef LAMINA_MODULE_BUILD_FOLDER
  folders.emplace_back(LAMINA_MODULE_BUILD_FOLDER);
#endif
  return folders;
}

std::filesystem::path module_path() {
  if (const std::string path = os::environment("LAMINA_GLSLANG"); !path.empty()) {
    return path;
  }
  const std::filesystem::path binary = binary_folder();
  // With no folder the paths would be relative, and name whatever is in the working directory.
  if (!binary.empty()) {
    for (const std::filesystem::path& folder : module_folders(binary)) {
      if (std::error_code ignored; std::filesystem::exists(folder / kModuleName, ignored)) {
        return folder / kModuleName;
      }
    }
  }
  fail<DeviceError>(
      "cannot find {}, which compiles kernels for Vulkan: put it in \"{}\", or set LAMINA_GLSLANG "
      "to its path",
      kModuleName, binary.string());
}

}  // namespace

Compilation compile_glsl(const std::string& text) {
  static const auto compile = [] {
    decltype(&lamina_compile_glsl) function = nullptr;
    Library({module_path().c_str()}).find("lamina_compile_glsl", function);
    return function;
  }();
  Compilation result;
  result.succeeded = compile(
      text.c_str(),
      [](void* output, const char* bytes, std::size_t size) {
        static_cast<std::string*>(output)->assign(bytes, size);
      },
      &result.output);
  return result;
}

}  // namespace lamina::gpu::vulkan
