// The queue of every driver: it fills one batch while the device works on a few others.
#include <algorithm>
#include <array>
#include <utility>

#include "backends/gpu/drivers/driver_device.h"
#include "backends/gpu/drivers/process.h"
#include "base/error.h"

namespace lamina::gpu {
namespace {

/// Enough to keep a device busy. More would only add latency and staging memory.
constexpr std::size_t kMostPending = 3;

class BatchQueue final : public Queue {
 public:
  explicit BatchQueue(std::shared_ptr<DriverDevice> device) : device_(std::move(device)) {
    pending_.reserve(kMostPending + 1);
    idle_.reserve(kMostPending + 1);
  }

  void upload(const void* from, Memory& to, int64_t bytes) override {
    check_memory(to, bytes);
    if (bytes > 0) {
      recording().upload(from, static_cast<DriverMemory&>(to), bytes);
    }
  }

  void download(const Memory& from, void* to, int64_t bytes) override {
    check_memory(from, bytes);
    if (bytes > 0) {
      recording().download(static_cast<const DriverMemory&>(from), to, bytes);
    }
  }

  void dispatch(const Program& program, std::span<Memory* const> buffers,
                std::span<const int32_t> parameters, Grid groups) override {
    const auto& kernel = static_cast<const DriverProgram&>(program);
    check_owner(kernel);
    if (std::ssize(buffers) != kernel.buffers || std::ssize(parameters) > kernel.parameters) {
      fail<DeviceError>("a kernel of {} buffers and {} parameters was given {} and {}",
                        kernel.buffers, kernel.parameters, buffers.size(), parameters.size());
    }
    for (const Memory* buffer : buffers) {
      check_memory(*buffer, 0);
    }
    const DeviceInfo& info = device_->info();
    if (std::max(groups.x, groups.y) > info.limits.groups) {
      fail<DeviceError>("a grid of {}x{} groups is past the limit of {}, which is {} an axis",
                        groups.x, groups.y, info.name, info.limits.groups);
    }
    if (groups.x > 0 && groups.y > 0) {
      std::array<int32_t, KernelText::kMostParameters> padded{};
      std::ranges::copy(parameters, padded.begin());
      recording().dispatch(kernel, buffers, std::span(padded).first(kernel.parameters), groups);
    }
  }

  void read_texture(const Texture& from, Memory& to) override {
    check_memory(to, 0);
    recording().read_texture(from, static_cast<DriverMemory&>(to));
  }

  void write_texture(const Memory& from, const Texture& to) override {
    check_memory(from, 0);
    recording().write_texture(static_cast<const DriverMemory&>(from), to);
  }

  void start_timer() override { recording().start_timer(); }

  void submit() override {
    device_->check_usable();
    if (recording_ == nullptr) {
      return;
    }
    watch_for_exit();
    std::unique_ptr<Batch> batch = std::move(recording_);
    batch->submit();
    pending_.push_back(std::move(batch));
    if (pending_.size() > kMostPending) {
      finish_oldest();
    }
  }

  std::optional<double> wait() override {
    device_->check_usable();
    while (!pending_.empty()) {
      finish_oldest();
    }
    return std::exchange(milliseconds_, std::nullopt);
  }

  void abandon() noexcept override {
    recording_.reset();
    pending_.clear();
    milliseconds_.reset();
  }

 private:
  void check_owner(const Resource& resource) const {
    if (resource.owner != device_) {
      throw DeviceError("a buffer or kernel belongs to another device, or to one that was lost");
    }
  }

  void check_memory(const Memory& given, int64_t bytes) const {
    const auto& memory = static_cast<const DriverMemory&>(given);
    check_owner(memory);
    if (bytes < 0 || bytes > memory.bytes) {
      fail<DeviceError>("cannot copy {} bytes of a buffer that has {}", bytes, memory.bytes);
    }
  }

  Batch& recording() {
    device_->check_usable();
    if (recording_ == nullptr) {
      while (!pending_.empty() && pending_.front()->is_done()) {
        finish_oldest();
      }
      if (idle_.empty()) {
        idle_.push_back(device_->make_batch());
      }
      // The one used last has the staging memory that this submission is likely to need.
      recording_ = std::move(idle_.back());
      idle_.pop_back();
    }
    return *recording_;
  }

  void finish_oldest() {
    std::unique_ptr<Batch> batch = std::move(pending_.front());
    pending_.erase(pending_.begin());
    // No GPU does a command in a microsecond. llvmpipe's timer reads a nanosecond for any kernel.
    constexpr double kLeastMilliseconds = 1e-3;
    if (const auto milliseconds = batch->finish();
        milliseconds && *milliseconds >= kLeastMilliseconds) {
      milliseconds_ = milliseconds;
    }
    idle_.push_back(std::move(batch));
  }

  const std::shared_ptr<DriverDevice> device_;
  std::unique_ptr<Batch> recording_;
  std::vector<std::unique_ptr<Batch>> pending_;
  std::vector<std::unique_ptr<Batch>> idle_;
  std::optional<double> milliseconds_;
};

}  // namespace

std::unique_ptr<Queue> DriverDevice::make_queue() {
  check_usable();
  return std::make_unique<BatchQueue>(shared_from_this());
}

}  // namespace lamina::gpu
