#include <algorithm>
#include <array>
#include <cstring>

#include "backends/gpu/drivers/staging.h"
#include "backends/gpu/drivers/vulkan/descriptors.h"

namespace lamina::gpu::vulkan {
namespace {

constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
/// Buffers between two barriers. It bounds the search for a conflict.
constexpr std::size_t kMostUnordered = 64;

class VulkanBatch final : public Batch {
 public:
  explicit VulkanBatch(VulkanDevice& device)
      : device_(device), vk_(device.vk), descriptors_(device) {}

  ~VulkanBatch() override {
    if (device_.may_release()) {
      if (is_running_) {
        vk_.vkWaitForFences(device_.handle, 1, &fence_, VK_TRUE, UINT64_MAX);
      }
      vk_.vkDestroyCommandPool(device_.handle, pool_, nullptr);
      vk_.vkDestroyFence(device_.handle, fence_, nullptr);
      vk_.vkDestroyQueryPool(device_.handle, timestamps_, nullptr);
    }
  }

  /// Not in the constructor, so that the destructor cleans up after a failure.
  void open() {
    fence_ = device_.create(vk_.vkCreateFence, {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                            "making a fence");
    pool_ = device_.create(vk_.vkCreateCommandPool,
                           {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                            .queueFamilyIndex = device_.adapter.family},
                           "making a command pool");
    const VkCommandBufferAllocateInfo request{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool_,
        .commandBufferCount = 1};
    device_.check(vk_.vkAllocateCommandBuffers(device_.handle, &request, &commands_),
                  "making a command buffer");
    begin();
  }

  void upload(const void* from, DriverMemory& to, int64_t bytes) override {
    const auto piece = stage(uploads_, bytes, Purpose::upload);
    std::memcpy(piece.chunk->address() + piece.offset, from, bytes);
    use(std::array{&to});
    const VkBufferCopy copy{VkDeviceSize(piece.offset), 0, VkDeviceSize(bytes)};
    vk_.vkCmdCopyBuffer(commands_, piece.chunk->handle(),
                        static_cast<VulkanMemory&>(to).buffer.handle(), 1, &copy);
  }

  void download(const DriverMemory& from, void* to, int64_t bytes) override {
    const auto piece = stage(downloads_, bytes, Purpose::download);
    use(std::array{&from});
    const VkBufferCopy copy{0, VkDeviceSize(piece.offset), VkDeviceSize(bytes)};
    vk_.vkCmdCopyBuffer(commands_, static_cast<const VulkanMemory&>(from).buffer.handle(),
                        piece.chunk->handle(), 1, &copy);
    deliveries_.push_back({piece.chunk->address() + piece.offset, to, bytes});
  }

  void dispatch(const DriverProgram& program, std::span<Memory* const> buffers,
                std::span<const int32_t> parameters, Grid groups) override {
    const auto& kernel = static_cast<const VulkanProgram&>(program);
    const VkDeviceSize bytes = std::max<std::size_t>(parameters.size_bytes(), 16);
    const auto piece = stage(uploads_, bytes, Purpose::upload);
    std::memcpy(piece.chunk->address() + piece.offset, parameters.data(), parameters.size_bytes());
    VkDescriptorSet set = descriptors_.bind(
        kernel, buffers, {piece.chunk->handle(), VkDeviceSize(piece.offset), bytes});
    use(buffers);
    held_.push_back(kernel.shared_from_this());
    vk_.vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, kernel.pipeline);
    vk_.vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, kernel.layout, 0, 1,
                                &set, 0, nullptr);
    vk_.vkCmdDispatch(commands_, groups.x, groups.y, 1);
  }

  void start_timer() override {
    if (device_.adapter.timestamp_bits == 0 || is_timed_) {
      return;
    }
    if (timestamps_ == VK_NULL_HANDLE) {
      timestamps_ = device_.create(vk_.vkCreateQueryPool,
                                   {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                    .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                    .queryCount = 2},
                                   "making a timer");
    }
    vk_.vkCmdResetQueryPool(commands_, timestamps_, 0, 2);
    // At the bottom, so that the time of earlier submissions is left out.
    vk_.vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, 0);
    is_timed_ = true;
  }

  void submit() override {
    if (is_timed_) {
      vk_.vkCmdWriteTimestamp(commands_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, 1);
    }
    if (!deliveries_.empty()) {
      barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    }
    device_.check(vk_.vkEndCommandBuffer(commands_), "recording commands");
    device_.submit(commands_, fence_);
    is_running_ = true;
  }

  bool is_done() override { return vk_.vkGetFenceStatus(device_.handle, fence_) != VK_NOT_READY; }

  std::optional<double> finish() override {
    device_.check(vk_.vkWaitForFences(device_.handle, 1, &fence_, VK_TRUE, UINT64_MAX),
                  "running a submission");
    is_running_ = false;
    for (const Delivery& delivery : deliveries_) {
      std::memcpy(delivery.to, delivery.from, delivery.bytes);
    }
    const std::optional<double> milliseconds = is_timed_ ? read_timer() : std::nullopt;
    is_timed_ = false;
    device_.check(vk_.vkResetFences(device_.handle, 1, &fence_), "resetting a fence");
    device_.check(vk_.vkResetCommandPool(device_.handle, pool_, 0), "resetting commands");
    descriptors_.reset();
    deliveries_.clear();
    unordered_.clear();
    held_.clear();
    uploads_.reset();
    downloads_.reset();
    begin();
    return milliseconds;
  }

 private:
  struct Delivery {
    const void* from;
    void* to;
    int64_t bytes;
  };

  void begin() {
    const VkCommandBufferBeginInfo request{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    device_.check(vk_.vkBeginCommandBuffer(commands_, &request), "starting to record");
    // All batches go to one queue, so this orders the commands after those of earlier submissions.
    barrier(kWorkStages, kReads | kWrites);
  }

  Staging<Buffer>::Piece stage(Staging<Buffer>& staging, int64_t bytes, Purpose purpose) {
    return staging.take(
        bytes, [&](int64_t size) { return std::make_shared<Buffer>(device_, size, purpose); });
  }

  void barrier(VkPipelineStageFlags stages, VkAccessFlags accesses) {
    const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                 .srcAccessMask = kWrites,
                                 .dstAccessMask = accesses};
    vk_.vkCmdPipelineBarrier(commands_, kWorkStages, stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
    unordered_.clear();
  }

  /// Orders the next command after any that shares a buffer with it, and keeps the buffers alive.
  void use(const auto& buffers) {
    const auto is_unordered = [&](const Memory* memory) {
      return std::ranges::find(unordered_, memory) != unordered_.end();
    };
    if (unordered_.size() >= kMostUnordered || std::ranges::any_of(buffers, is_unordered)) {
      barrier(kWorkStages, kReads | kWrites);
    }
    for (const Memory* memory : buffers) {
      unordered_.push_back(memory);
      held_.push_back(static_cast<const DriverMemory*>(memory)->shared_from_this());
    }
  }

  std::optional<double> read_timer() const {
    std::array<uint64_t, 2> ticks{};
    if (vk_.vkGetQueryPoolResults(device_.handle, timestamps_, 0, 2, sizeof(ticks), ticks.data(),
                                  sizeof(ticks[0]), VK_QUERY_RESULT_64_BIT) != VK_SUCCESS) {
      return std::nullopt;
    }
    const uint64_t valid = UINT64_MAX >> (64 - device_.adapter.timestamp_bits);
    return double((ticks[1] - ticks[0]) & valid) *
           device_.adapter.properties.limits.timestampPeriod * 1e-6;
  }

  VulkanDevice& device_;
  const VolkDeviceTable& vk_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  VkFence fence_ = VK_NULL_HANDLE;
  VkQueryPool timestamps_ = VK_NULL_HANDLE;
  Descriptors descriptors_;
  /// Kernels' parameters too.
  Staging<Buffer> uploads_;
  Staging<Buffer> downloads_;
  std::vector<Delivery> deliveries_;
  /// Used since the last barrier.
  std::vector<const Memory*> unordered_;
  std::vector<std::shared_ptr<const Resource>> held_;
  bool is_timed_ = false;
  bool is_running_ = false;
};

}  // namespace

std::unique_ptr<Batch> VulkanDevice::make_batch() {
  auto batch = std::make_unique<VulkanBatch>(*this);
  batch->open();
  return batch;
}

}  // namespace lamina::gpu::vulkan
