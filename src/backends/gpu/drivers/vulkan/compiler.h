// GLSL to SPIR-V, by a module that is loaded at the first call.
#pragma once

#include <string>

namespace lamina::gpu::vulkan {

struct Compilation {
  bool succeeded = false;
  /// SPIR-V, or the compiler's log.
  std::string output;
};

/// Throws a `DeviceError` if the module is missing.
Compilation compile_glsl(const std::string& text);

}  // namespace lamina::gpu::vulkan
