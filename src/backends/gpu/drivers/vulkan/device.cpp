#include "backends/gpu/drivers/vulkan/device.h"

#include "base/error.h"

namespace lamina::gpu::vulkan {

VulkanDevice::VulkanDevice(const Adapter& chosen, const DeviceInfo& info) : adapter(chosen) {
  info_ = info;
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo request{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue};
  check(vkCreateDevice(adapter.handle, &request, nullptr, &handle), "opening the device");
  volkLoadDeviceTable(&vk, handle);
  vk.vkGetDeviceQueue(handle, adapter.family, 0, &queue_);
}

VulkanDevice::~VulkanDevice() {
  heap.clear();
  if (may_release()) {
    vk.vkDestroyDevice(handle, nullptr);
  }
}

void VulkanDevice::check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) {
    return;
  }
  const std::string cause = fmt::format("Vulkan error {} in {}", int{result}, doing);
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_MEMORY_MAP_FAILED:
    case VK_ERROR_TOO_MANY_OBJECTS:
      run_out_of_memory(cause);
    case VK_ERROR_DEVICE_LOST:
      lose(cause);
    default:
      fail<DeviceError>("{} on {}", cause, info_.name);
  }
}

void VulkanDevice::submit(VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                .commandBufferCount = 1,
                                .pCommandBuffers = &commands};
  const std::lock_guard lock(queue_mutex_);
  check(vk.vkQueueSubmit(queue_, 1, &submission, fence), "a submission");
}

void VulkanDevice::finish() noexcept {
  const std::lock_guard lock(queue_mutex_);
  vk.vkQueueWaitIdle(queue_);
}

std::shared_ptr<Memory> VulkanDevice::make_memory(int64_t bytes) {
  return std::make_shared<VulkanMemory>(shared<VulkanDevice>(), bytes);
}

}  // namespace lamina::gpu::vulkan
