// The files in kernels/, which the build embeds.
#pragma once

#include <span>
#include <string_view>

namespace lamina::gpu {

struct KernelFile {
  /// Without its extension.
  std::string_view name;
  std::string_view text;
};

std::span<const KernelFile> kernel_files();

}  // namespace lamina::gpu
