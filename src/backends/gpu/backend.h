// The backend for every GPU, whatever its driver.
#pragma once

#include "backends/gpu/gpu.h"
#include "runtime/backend.h"

namespace lamina::gpu {

std::shared_ptr<const Backend> make_backend(std::shared_ptr<Device> device, Settings settings);

}  // namespace lamina::gpu
