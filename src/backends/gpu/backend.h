// The backend for every GPU, whatever its driver.
#pragma once

#include "backends/gpu/foreign.h"
#include "runtime/backend.h"

namespace lamina::gpu {

std::shared_ptr<const Backend> make_backend(std::shared_ptr<Device> device, Settings settings);

/// Copies a tensor from anywhere into the caller's memory, which that backend `holds`.
void write_foreign(const Backend& backend, const Tensor& from, const Foreign& to);

}  // namespace lamina::gpu
