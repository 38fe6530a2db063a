#include <cstring>

#include "backends/gpu/drivers/vulkan/compiler.h"
#include "backends/gpu/drivers/vulkan/device.h"
#include "base/error.h"

namespace lamina::gpu::vulkan {

std::shared_ptr<Program> VulkanDevice::compile_text(const KernelText& kernel) {
  const Compilation compiled = compile_glsl(kernel.text);
  if (!compiled.succeeded) {
    refuse_kernel(kernel, compiled.output);
  }
  auto program = std::make_shared<VulkanProgram>(shared_from_this(), kernel);
  check(program->build(compiled.output, {}), fmt::format("compiling the kernel {}", kernel.name));
  return program;
}

std::shared_ptr<Program> VulkanDevice::load_binary(const KernelText& kernel,
                                                   std::string_view binary) {
  struct {
    uint32_t spirv_bytes;
    uint32_t magic;
  } start{};
  if (binary.size() < sizeof(start)) {
    return nullptr;
  }
  std::memcpy(&start, binary.data(), sizeof(start));
  binary.remove_prefix(sizeof(start.spirv_bytes));
  constexpr uint32_t kSpirvMagic = 0x07230203;
  if (start.magic != kSpirvMagic || start.spirv_bytes == 0 || start.spirv_bytes % 4 != 0 ||
      start.spirv_bytes > binary.size()) {
    return nullptr;
  }
  auto program = std::make_shared<VulkanProgram>(shared_from_this(), kernel);
  const VkResult result =
      program->build(binary.substr(0, start.spirv_bytes), binary.substr(start.spirv_bytes));
  return result == VK_SUCCESS ? program : nullptr;
}

VulkanProgram::~VulkanProgram() {
  if (const VulkanDevice& on = device(); on.may_release()) {
    on.vk.vkDestroyPipeline(on.handle, pipeline, nullptr);
    on.vk.vkDestroyPipelineCache(on.handle, cache_, nullptr);
    on.vk.vkDestroyPipelineLayout(on.handle, layout, nullptr);
    on.vk.vkDestroyDescriptorSetLayout(on.handle, set_layout, nullptr);
  }
}

void VulkanProgram::make_layouts() {
  VulkanDevice& on = device();
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t binding = 0; binding <= buffers; ++binding) {
    bindings.push_back(
        {binding,
         binding < buffers ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
         1, VK_SHADER_STAGE_COMPUTE_BIT});
  }
  const VkDescriptorSetLayoutCreateInfo set{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = uint32_t(bindings.size()),
      .pBindings = bindings.data()};
  set_layout = on.create(on.vk.vkCreateDescriptorSetLayout, set, "making a set's layout");
  const VkPipelineLayoutCreateInfo whole{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1,
                                         .pSetLayouts = &set_layout};
  layout = on.create(on.vk.vkCreatePipelineLayout, whole, "making a pipeline's layout");
}

VkResult VulkanProgram::build(std::string_view spirv, std::string_view cached) {
  VulkanDevice& on = device();
  make_layouts();
  // A driver ignores data that is not its own.
  const VkPipelineCacheCreateInfo cache{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = cached.size(),
                                        .pInitialData = cached.empty() ? nullptr : cached.data()};
  cache_ = on.create(on.vk.vkCreatePipelineCache, cache, "making a pipeline cache");

  spirv_.resize(spirv.size() / 4);
  std::memcpy(spirv_.data(), spirv.data(), spirv.size());
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = spirv.size(),
                                      .pCode = spirv_.data()};
  VkShaderModule shader = on.create(on.vk.vkCreateShaderModule, code, "loading a kernel");
  const VkComputePipelineCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader,
                .pName = "main"},
      .layout = layout};
  const VkResult result =
      on.vk.vkCreateComputePipelines(on.handle, cache_, 1, &request, nullptr, &pipeline);
  on.vk.vkDestroyShaderModule(on.handle, shader, nullptr);
  return result;
}

std::string VulkanProgram::binary() const {
  const VulkanDevice& on = device();
  on.check_usable();
  std::size_t size = 0;
  on.vk.vkGetPipelineCacheData(on.handle, cache_, &size, nullptr);
  std::string cached(size, '\0');
  const bool is_whole =
      on.vk.vkGetPipelineCacheData(on.handle, cache_, &size, cached.data()) == VK_SUCCESS;
  const uint32_t spirv_bytes = spirv_.size() * 4;
  return std::string(reinterpret_cast<const char*>(&spirv_bytes), sizeof(spirv_bytes))
      .append(reinterpret_cast<const char*>(spirv_.data()), spirv_bytes)
      .append(cached, 0, is_whole ? size : 0);
}

}  // namespace lamina::gpu::vulkan
