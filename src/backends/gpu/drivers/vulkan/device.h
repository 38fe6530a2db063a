// A Vulkan device with one queue. It needs no feature or extension beyond Vulkan 1.0.
#pragma once

#include "backends/gpu/drivers/driver_device.h"
#include "backends/gpu/drivers/vulkan/memory.h"

namespace lamina::gpu::vulkan {

struct Adapter {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  /// Of the queue.
  uint32_t family = 0;
  uint32_t timestamp_bits = 0;
};

class VulkanDevice final : public DriverDevice {
 public:
  VulkanDevice(const Adapter& chosen, const DeviceInfo& info);
  ~VulkanDevice() override;

  std::unique_ptr<Batch> make_batch() override;
  void finish() noexcept override;

  void check(VkResult result, std::string_view doing);
  void submit(VkCommandBuffer commands, VkFence fence);

  /// Calls a `vkCreate...` function.
  template <class Request, class Handle>
  Handle create(VkResult (*function)(VkDevice, const Request*, const VkAllocationCallbacks*,
                                     Handle*),
                const Request& request, std::string_view doing) {
    Handle made = VK_NULL_HANDLE;
    check(function(handle, &request, nullptr, &made), doing);
    return made;
  }

  const Adapter adapter;
  VkDevice handle = VK_NULL_HANDLE;
  VolkDeviceTable vk{};
  Heap heap;

 private:
  std::shared_ptr<Memory> make_memory(int64_t bytes) override;
  std::shared_ptr<Program> compile_text(const KernelText& kernel) override;
  std::shared_ptr<Program> load_binary(const KernelText& kernel, std::string_view binary) override;

  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

class VulkanMemory final : public DriverMemory {
 public:
  VulkanMemory(const std::shared_ptr<VulkanDevice>& device, int64_t size)
      : DriverMemory(device, size), buffer(*device, size, Purpose::kernels) {}

  const Buffer buffer;
};

/// Its binary is the SPIR-V's length in four bytes, the SPIR-V, and its pipeline cache's data.
class VulkanProgram final : public DriverProgram {
 public:
  using DriverProgram::DriverProgram;
  ~VulkanProgram() override;

  /// Gives the result of making the pipeline; throws if anything before that fails.
  VkResult build(std::string_view spirv, std::string_view cached);

  std::string binary() const override;

  VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
  VkPipelineLayout layout = VK_NULL_HANDLE;
  VkPipeline pipeline = VK_NULL_HANDLE;

 private:
  VulkanDevice& device() const { return static_cast<VulkanDevice&>(*owner); }
  void make_layouts();

  std::vector<uint32_t> spirv_;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
};

}  // namespace lamina::gpu::vulkan
