// Measures the most that a GPU does.
#pragma once

#include "backends/gpu/gpu.h"
#include "runtime/ceilings.h"

namespace lamina::gpu {

/// It takes a fraction of a second.
Ceilings measure_ceilings(Gpu& gpu);

}  // namespace lamina::gpu
