// The descriptor sets of one submission, from pools that serve the next one too.
#pragma once

#include "backends/gpu/drivers/vulkan/device.h"

namespace lamina::gpu::vulkan {

class Descriptors {
 public:
  explicit Descriptors(VulkanDevice& device) : device_(device) {}
  ~Descriptors();
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;

  VkDescriptorSet bind(const VulkanProgram& program, std::span<Memory* const> buffers,
                       const VkDescriptorBufferInfo& parameters);

  /// When the device is done with all sets.
  void reset();

 private:
  VkDescriptorPool pool_with_room(uint32_t buffers);

  VulkanDevice& device_;
  std::vector<VkDescriptorPool> pools_;
  std::size_t pools_in_use_ = 0;
  /// In the last pool in use. Vulkan 1.0 need not report that one is full.
  uint32_t sets_left_ = 0;
  uint32_t buffers_left_ = 0;
};

}  // namespace lamina::gpu::vulkan
