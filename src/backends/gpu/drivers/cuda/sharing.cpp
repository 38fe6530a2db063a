// Memory that passes between Lamina and other users of the context.
#include <bit>

#include "backends/gpu/drivers/cuda/device.h"
#include "backends/gpu/drivers/drivers.h"
#include "base/error.h"

namespace lamina::gpu {
namespace {

std::optional<int> device_with(cuda::Pointer address) {
  int type = 0;
  int ordinal = 0;
  const bool is_known =
      cuda::cu().pointer_attribute(&type, cuda::kPointerMemoryType, address) == cuda::kSuccess &&
      cuda::cu().pointer_attribute(&ordinal, cuda::kPointerDevice, address) == cuda::kSuccess;
  return is_known && type == cuda::kDeviceMemory ? std::optional(ordinal) : std::nullopt;
}

}  // namespace

ImportedMemory import_cuda_memory(std::uintptr_t address, int64_t bytes, void* stream) {
  std::optional<int> ordinal = device_with(address);
  if (!ordinal) {
    list_devices("cuda");  // Throws if that is for want of a driver that works.
  }
  if (!ordinal || device_with(address + bytes - 1) != ordinal) {
    fail<InvalidInput>("the {} bytes at {:#x} are not in the memory of a CUDA device", bytes,
                       address);
  }
  const auto device = std::static_pointer_cast<DriverDevice>(open_device("cuda", *ordinal));
  {
    // Now, since a run makes calls before its submission that would break the capture.
    const cuda::CudaDevice::Scope scope(*device);
    static_cast<cuda::CudaDevice&>(*device).refuse_capture(static_cast<cuda::Stream>(stream));
  }
  auto memory = std::make_shared<cuda::CudaMemory>(device, bytes);
  memory->address = address;
  memory->stream = static_cast<cuda::Stream>(stream);
  return {device, std::move(memory)};
}

std::optional<int> cuda_ordinal(const Device& device) {
  const auto* own = dynamic_cast<const cuda::CudaDevice*>(&device);
  return own != nullptr ? std::optional(own->ordinal()) : std::nullopt;
}

std::shared_ptr<void> export_cuda_memory(const std::shared_ptr<Memory>& memory, void* stream) {
  const auto& own = static_cast<const cuda::CudaMemory&>(*memory);
  auto* device = static_cast<cuda::CudaDevice*>(own.owner.get());
  auto* reader = static_cast<cuda::Stream>(stream);
  device->hand_over(reader);
  own.was_exported = true;
  return {std::bit_cast<void*>(own.address),
          [memory, device, reader](void* /*address*/) { device->take_back(reader); }};
}

}  // namespace lamina::gpu
