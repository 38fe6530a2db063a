// The functions that the library gives out, with the signatures that Lamina calls them by.
#pragma once

#include <string_view>

#include "backends/gpu/drivers/cuda/api.h"

namespace emulator {

using namespace lamina::gpu::cuda;

#define EMULATOR_EXPORT(name, symbol, ...) \
  extern "C" __attribute__((visibility("default"))) Status symbol(__VA_ARGS__);
LAMINA_CUDA_FUNCTIONS(EMULATOR_EXPORT)
LAMINA_NVRTC_FUNCTIONS(EMULATOR_EXPORT)
#undef EMULATOR_EXPORT

/// A "cubin" is this, and then the path of a shared library.
constexpr std::string_view kBinaryStart = "\177ELF";

}  // namespace emulator
