// Finding and opening devices. Each API's library is opened at run time.
#pragma once

#include <string_view>

#include "backends/gpu/driver.h"

namespace lamina::gpu {

/// The backends' names: "cuda", "gles", "opencl" and "vulkan", also those that this build lacks.
std::span<const std::string_view> driver_names();

/// Real GPUs first, so that device 0 is the best guess. Throws a `DeviceError` that says why if
/// there is none.
std::vector<DeviceInfo> list_devices(std::string_view driver);

/// All sessions share a device, until it is lost.
std::shared_ptr<Device> open_device(std::string_view driver, int index);

/// The EGL context that is current on this thread. Using the device where it is not is an error.
std::shared_ptr<Device> borrow_gl_context();

struct ImportedMemory {
  std::shared_ptr<Device> device;
  std::shared_ptr<Memory> memory;
};

/// The caller's CUDA memory. A submission that uses it goes onto that stream.
ImportedMemory import_cuda_memory(std::uintptr_t address, int64_t bytes, void* stream);

/// The address of a CUDA device's buffer, as `cuda_data` describes it.
std::shared_ptr<void> export_cuda_memory(const std::shared_ptr<Memory>& memory, void* stream);

/// None for a device of another driver.
std::optional<int> cuda_ordinal(const Device& device);

}  // namespace lamina::gpu
