// NVRTC, from wherever this machine has one.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "backends/gpu/drivers/cuda/api.h"

namespace lamina::gpu::cuda {

/// Any number of threads may use it at once.
class Compiler {
 public:
  struct Result {
    /// Machine code, or empty after an error.
    std::string binary;
    /// Errors, or else each kernel's registers and spills.
    std::string log;
  };

  /// The file that `LAMINA_NVRTC` names, or else the newest release up to that major one: a driver
  /// cannot load the code of a later one. Throws a `DeviceError` that says how to install it.
  static Compiler find(int newest_release);

  Result compile(const std::string& text, int architecture) const;

  /// Such as "13.0".
  std::string version() const;

 private:
  explicit Compiler(const std::filesystem::path& file);

  CompilerApi api_;
};

}  // namespace lamina::gpu::cuda
