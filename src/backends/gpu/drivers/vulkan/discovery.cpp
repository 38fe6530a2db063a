#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "backends/gpu/drivers/library.h"
#include "backends/gpu/drivers/vulkan/device.h"
#include "base/error.h"

namespace lamina::gpu {
namespace vulkan {
namespace {

struct Instance {
  VkInstance handle = VK_NULL_HANDLE;
  uint32_t version = VK_API_VERSION_1_0;
};

/// It is never destroyed, and volk's instance functions are its own.
Instance make_instance() {
  PFN_vkGetInstanceProcAddr find_function = nullptr;
  Library({"libvulkan.so.1", "libvulkan.so"}).find("vkGetInstanceProcAddr", find_function);
  volkInitializeCustom(find_function);

  Instance instance;
  if (volkGetInstanceVersion() >= VK_API_VERSION_1_1) {
    instance.version = VK_API_VERSION_1_1;
  }
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Lamina",
                                      .apiVersion = instance.version};
  const VkInstanceCreateInfo request{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  const VkResult result = vkCreateInstance(&request, nullptr, &instance.handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    throw DeviceError("no Vulkan driver is installed");
  }
  if (result != VK_SUCCESS) {
    fail<DeviceError>("cannot start Vulkan: error {}", int{result});
  }
  volkLoadInstanceOnly(instance.handle);
  return instance;
}

/// The largest single allocation, which Vulkan 1.0 does not tell.
VkDeviceSize largest_allocation(const Adapter& adapter, uint32_t instance_version) {
  if (std::min(instance_version, adapter.properties.apiVersion) < VK_API_VERSION_1_1) {
    return VkDeviceSize{1} << 30;
  }
  VkPhysicalDeviceMaintenance3Properties more{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                  .pNext = &more};
  vkGetPhysicalDeviceProperties2(adapter.handle, &all);
  return more.maxMemoryAllocationSize;
}

DeviceInfo describe(const Adapter& adapter, uint32_t instance_version) {
  const VkPhysicalDeviceProperties& properties = adapter.properties;
  const VkPhysicalDeviceLimits& limits = properties.limits;
  constexpr uint32_t kMostInt = std::numeric_limits<int>::max();
  DeviceInfo info;
  info.name = properties.deviceName;
  info.identity =
      fmt::format("vulkan; {}; {:x}:{:x}; {:x}; {:x}; {:02x}", info.name, properties.vendorID,
                  properties.deviceID, properties.apiVersion, properties.driverVersion,
                  fmt::join(properties.pipelineCacheUUID, ""));
  info.is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  info.dialect = Dialect::glsl_vulkan;
  info.limits.buffer_bytes =
      std::min<VkDeviceSize>({limits.maxStorageBufferRange,
                              largest_allocation(adapter, instance_version), kMostBufferBytes}) /
      32 * 32;
  info.limits.buffers =
      std::min<uint32_t>(limits.maxPerStageDescriptorStorageBuffers, kMostBuffers);
  info.limits.shared_bytes = std::min(limits.maxComputeSharedMemorySize, kMostInt);
  info.limits.threads = std::min(
      {limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], kMostInt});
  info.limits.groups =
      std::min({limits.maxComputeWorkGroupCount[0], limits.maxComputeWorkGroupCount[1], kMostInt});
  return info;
}

/// Nothing if it cannot compute.
std::optional<Adapter> examine(VkPhysicalDevice handle) {
  Adapter adapter{handle};
  vkGetPhysicalDeviceProperties(handle, &adapter.properties);
  vkGetPhysicalDeviceMemoryProperties(handle, &adapter.memory);
  uint32_t count = 0;
  vkGetPhysicalDeviceQueueFamilyProperties(handle, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vkGetPhysicalDeviceQueueFamilyProperties(handle, &count, families.data());
  for (uint32_t family = 0; family < count; ++family) {
    if ((families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0) {
      adapter.family = family;
      adapter.timestamp_bits = families[family].timestampValidBits;
      return adapter;
    }
  }
  return std::nullopt;
}

}  // namespace
}  // namespace vulkan

std::vector<Candidate> find_vulkan_devices() {
  static const vulkan::Instance instance = vulkan::make_instance();
  uint32_t count = 0;
  vulkan::vkEnumeratePhysicalDevices(instance.handle, &count, nullptr);
  std::vector<VkPhysicalDevice> handles(count);
  const bool listed =
      vulkan::vkEnumeratePhysicalDevices(instance.handle, &count, handles.data()) >= VK_SUCCESS;
  handles.resize(listed ? count : 0);

  std::vector<Candidate> candidates;
  for (VkPhysicalDevice handle : handles) {
    if (const auto adapter = vulkan::examine(handle)) {
      const DeviceInfo info = vulkan::describe(*adapter, instance.version);
      candidates.push_back(
          {info, adapter->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
           [=] { return std::make_shared<vulkan::VulkanDevice>(*adapter, info); }});
    }
  }
  if (candidates.empty()) {
    throw DeviceError("no Vulkan driver has a device that can compute");
  }
  return candidates;
}

}  // namespace lamina::gpu
