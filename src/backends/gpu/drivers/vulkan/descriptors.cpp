#include "backends/gpu/drivers/vulkan/descriptors.h"

#include <array>

namespace lamina::gpu::vulkan {
namespace {

constexpr uint32_t kSetsInPool = 128;
constexpr uint32_t kBuffersInPool = 4 * kSetsInPool;

}  // namespace

Descriptors::~Descriptors() {
  if (device_.may_release()) {
    for (VkDescriptorPool pool : pools_) {
      device_.vk.vkDestroyDescriptorPool(device_.handle, pool, nullptr);
    }
  }
}

VkDescriptorPool Descriptors::pool_with_room(uint32_t buffers) {
  if (sets_left_ == 0 || buffers_left_ < buffers) {
    if (pools_in_use_ == pools_.size()) {
      const std::array sizes = {
          VkDescriptorPoolSize{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kBuffersInPool},
          VkDescriptorPoolSize{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kSetsInPool}};
      const VkDescriptorPoolCreateInfo request{
          .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
          .maxSets = kSetsInPool,
          .poolSizeCount = sizes.size(),
          .pPoolSizes = sizes.data()};
      pools_.push_back(
          device_.create(device_.vk.vkCreateDescriptorPool, request, "making a descriptor pool"));
    }
    ++pools_in_use_;
    sets_left_ = kSetsInPool;
    buffers_left_ = kBuffersInPool;
  }
  --sets_left_;
  buffers_left_ -= buffers;
  return pools_[pools_in_use_ - 1];
}

VkDescriptorSet Descriptors::bind(const VulkanProgram& program, std::span<Memory* const> buffers,
                                  const VkDescriptorBufferInfo& parameters) {
  const uint32_t count = buffers.size();
  const VkDescriptorSetAllocateInfo request{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = pool_with_room(count),
                                            .descriptorSetCount = 1,
                                            .pSetLayouts = &program.set_layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  device_.check(device_.vk.vkAllocateDescriptorSets(device_.handle, &request, &set),
                "making a descriptor set");

  std::array<VkDescriptorBufferInfo, kMostBuffers> ranges;
  std::array<VkWriteDescriptorSet, kMostBuffers + 1> writes;
  const auto write = [&](uint32_t binding, VkDescriptorType type,
                         const VkDescriptorBufferInfo& range) {
    writes[binding] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                       .dstSet = set,
                       .dstBinding = binding,
                       .descriptorCount = 1,
                       .descriptorType = type,
                       .pBufferInfo = &range};
  };
  for (uint32_t binding = 0; binding < count; ++binding) {
    ranges[binding] = {static_cast<VulkanMemory*>(buffers[binding])->buffer.handle(), 0,
                       VK_WHOLE_SIZE};
    write(binding, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, ranges[binding]);
  }
  write(count, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, parameters);
  device_.vk.vkUpdateDescriptorSets(device_.handle, count + 1, writes.data(), 0, nullptr);
  return set;
}

void Descriptors::reset() {
  for (VkDescriptorPool pool : std::span(pools_).first(pools_in_use_)) {
    device_.vk.vkResetDescriptorPool(device_.handle, pool, 0);
  }
  pools_in_use_ = 0;
  sets_left_ = 0;
}

}  // namespace lamina::gpu::vulkan
