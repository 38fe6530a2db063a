// Buffers and the memory under them.
#pragma once

#include <volk.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace lamina::gpu::vulkan {

class VulkanDevice;

enum class Purpose : std::uint8_t { kernels, upload, download };

/// One allocation of Vulkan's.
class Block {
 public:
  /// Of one of the memory `types`, a mask. It is mapped unless it is for kernels.
  Block(VulkanDevice& device, VkDeviceSize bytes, uint32_t types, Purpose purpose);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  VkDeviceMemory handle() const { return handle_; }
  char* address() const { return static_cast<char*>(address_); }

 private:
  friend class Heap;

  VulkanDevice& device_;
  VkDeviceMemory handle_ = VK_NULL_HANDLE;
  void* address_ = nullptr;
  /// In a shared block: the size of each free range, by its offset.
  std::map<VkDeviceSize, VkDeviceSize> gaps_;
};

struct Placement {
  std::shared_ptr<Block> block;
  VkDeviceSize offset = 0;
  /// 0 in a block of its own.
  VkDeviceSize shared_bytes = 0;
};

/// A device may allow only 4096 allocations, so small buffers for kernels share blocks.
class Heap {
 public:
  Placement take(VulkanDevice& device, const VkMemoryRequirements& needs, Purpose purpose);
  void give_back(const Placement& placement);
  void clear() { blocks_.clear(); }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Block>> blocks_;
};

class Buffer {
 public:
  Buffer(VulkanDevice& device, VkDeviceSize bytes, Purpose purpose);
  ~Buffer() { release(); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  VkBuffer handle() const { return handle_; }

  /// Of a buffer that is not for kernels. It is coherent.
  char* address() const { return placement_.block->address(); }

 private:
  void release();

  VulkanDevice& device_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  Placement placement_;
};

}  // namespace lamina::gpu::vulkan
