#include "backends/gpu/drivers/vulkan/memory.h"

#include <algorithm>

#include "backends/gpu/drivers/vulkan/device.h"
#include "base/error.h"
#include "base/shape.h"

namespace lamina::gpu::vulkan {
namespace {

constexpr VkDeviceSize kSharedBlockBytes = 32 << 20;
/// With this, 4096 allocations hold at least 32 GiB.
constexpr VkDeviceSize kLargestSharer = 8 << 20;

/// Vulkan lists the types so that the first with some flags is the plainest and fastest.
uint32_t choose_type(const VkPhysicalDeviceMemoryProperties& memory, uint32_t types,
                     Purpose purpose) {
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkMemoryPropertyFlags needed =
      purpose == Purpose::kernels ? VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT}
                                  : kMapped;
  // The processor reads uncached memory many times slower.
  const VkMemoryPropertyFlags best =
      purpose == Purpose::download ? needed | VK_MEMORY_PROPERTY_HOST_CACHED_BIT : needed;
  for (const VkMemoryPropertyFlags flags : {best, needed}) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((types >> type & 1) != 0 && (memory.memoryTypes[type].propertyFlags & flags) == flags) {
        return type;
      }
    }
  }
  throw DeviceError("the device lacks a type of memory that Vulkan promises");
}

VkBufferUsageFlags usage_for(Purpose purpose) {
  switch (purpose) {
    case Purpose::upload:
      return VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
    case Purpose::download:
      return VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    default:
      return VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
             VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  }
}

}  // namespace

Block::Block(VulkanDevice& device, VkDeviceSize bytes, uint32_t types, Purpose purpose)
    : device_(device) {
  const VkPhysicalDeviceMemoryProperties& memory = device.adapter.memory;
  const VkMemoryAllocateInfo request{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                     .allocationSize = bytes,
                                     .memoryTypeIndex = choose_type(memory, types, purpose)};
  const std::string doing = fmt::format("allocating {} bytes", bytes);
  if (bytes > memory.memoryHeaps[memory.memoryTypes[request.memoryTypeIndex].heapIndex].size) {
    device.check(VK_ERROR_OUT_OF_DEVICE_MEMORY, doing);
  }
  device.check(device.vk.vkAllocateMemory(device.handle, &request, nullptr, &handle_), doing);
  if (purpose != Purpose::kernels) {
    const VkResult result = device.vk.vkMapMemory(device.handle, handle_, 0, bytes, 0, &address_);
    if (result != VK_SUCCESS) {
      device.vk.vkFreeMemory(device.handle, handle_, nullptr);
      device.check(result, doing);
    }
  }
}

Block::~Block() {
  if (device_.may_release()) {
    device_.vk.vkFreeMemory(device_.handle, handle_, nullptr);
  }
}

// Buffers of one usage have the same alignment and types, so any of them fits any gap.
Placement Heap::take(VulkanDevice& device, const VkMemoryRequirements& needs, Purpose purpose) {
  const VkDeviceSize bytes = round_up(needs.size, needs.alignment);
  if (purpose != Purpose::kernels || bytes > kLargestSharer) {
    return {std::make_shared<Block>(device, needs.size, needs.memoryTypeBits, purpose)};
  }
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 0;; ++index) {
    if (index == blocks_.size()) {
      blocks_.push_back(
          std::make_shared<Block>(device, kSharedBlockBytes, needs.memoryTypeBits, purpose));
      blocks_.back()->gaps_[0] = kSharedBlockBytes;
    }
    auto& gaps = blocks_[index]->gaps_;
    const auto gap = std::ranges::find_if(gaps, [&](auto each) { return each.second >= bytes; });
    if (gap != gaps.end()) {
      const auto [offset, room] = *gap;
      if (room > bytes) {
        gaps[offset + bytes] = room - bytes;
      }
      gaps.erase(gap);
      return {blocks_[index], offset, bytes};
    }
  }
}

void Heap::give_back(const Placement& placement) {
  if (placement.shared_bytes == 0) {
    return;
  }
  const std::lock_guard lock(mutex_);
  auto& gaps = placement.block->gaps_;
  const auto join_next = [&](auto gap) {
    if (const auto next = gaps.find(gap->first + gap->second); next != gaps.end()) {
      gap->second += next->second;
      gaps.erase(next);
    }
  };
  const auto freed = gaps.emplace(placement.offset, placement.shared_bytes).first;
  join_next(freed);
  if (freed != gaps.begin()) {
    join_next(std::prev(freed));
  }
  // The last block stays, or a buffer that comes and goes with each run would cost one each time.
  if (gaps.begin()->second == kSharedBlockBytes && blocks_.size() > 1) {
    std::erase(blocks_, placement.block);
  }
}

Buffer::Buffer(VulkanDevice& device, VkDeviceSize bytes, Purpose purpose) : device_(device) {
  const VkBufferCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes, .usage = usage_for(purpose)};
  device.check(device.vk.vkCreateBuffer(device.handle, &request, nullptr, &handle_),
               "making a buffer");
  try {
    VkMemoryRequirements needs{};
    device.vk.vkGetBufferMemoryRequirements(device.handle, handle_, &needs);
    placement_ = device.heap.take(device, needs, purpose);
    device.check(device.vk.vkBindBufferMemory(device.handle, handle_, placement_.block->handle(),
                                              placement_.offset),
                 "binding a buffer's memory");
  } catch (...) {
    release();
    throw;
  }
}

void Buffer::release() {
  if (device_.may_release()) {
    device_.vk.vkDestroyBuffer(device_.handle, handle_, nullptr);
    device_.heap.give_back(placement_);
  }
}

}  // namespace lamina::gpu::vulkan
