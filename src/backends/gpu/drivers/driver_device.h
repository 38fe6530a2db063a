// What the drivers have in common: checking requests, losing a device, and pacing submissions.
#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "backends/gpu/driver.h"

namespace lamina::gpu {

/// Kernels index with 32-bit integers.
constexpr int64_t kMostBufferBytes = (int64_t{1} << 31) - 256;
constexpr int kMostBuffers = 32;

class DriverDevice;

/// What a driver's buffers and programs share.
class Resource : public std::enable_shared_from_this<Resource> {
 public:
  explicit Resource(std::shared_ptr<DriverDevice> device) : owner(std::move(device)) {}

  const std::shared_ptr<DriverDevice> owner;
};

class DriverMemory : public Memory, public Resource {
 public:
  DriverMemory(std::shared_ptr<DriverDevice> device, int64_t size)
      : Resource(std::move(device)), bytes(size) {}

  const int64_t bytes;
};

class DriverProgram : public Program, public Resource {
 public:
  DriverProgram(std::shared_ptr<DriverDevice> device, const KernelText& kernel)
      : Resource(std::move(device)),
        buffers(kernel.buffers),
        parameters(kernel.parameters),
        threads(kernel.threads) {}

  const int buffers;
  const int parameters;
  const int threads;
};

/// The commands of one submission, as `Queue` describes them, with arguments that have been checked
/// and are not empty. Once it is destroyed, in whatever state, it touches no host memory.
class Batch {
 public:
  virtual ~Batch() = default;

  virtual void upload(const void* from, DriverMemory& to, int64_t bytes) = 0;
  virtual void download(const DriverMemory& from, void* to, int64_t bytes) = 0;
  virtual void dispatch(const DriverProgram& program, std::span<Memory* const> buffers,
                        std::span<const int32_t> parameters, Grid groups) = 0;
  virtual void read_texture(const Texture& from, DriverMemory& to);
  virtual void write_texture(const DriverMemory& from, const Texture& to);
  virtual void start_timer() = 0;
  virtual void submit() = 0;

  /// After `submit`: whether `finish` would not have to wait.
  virtual bool is_done() = 0;

  /// After `submit`: waits, delivers the downloads, and is ready to record again.
  virtual std::optional<double> finish() = 0;
};

class DriverDevice : public Device, public std::enable_shared_from_this<DriverDevice> {
 public:
  DriverDevice();

  const DeviceInfo& info() const final { return info_; }
  bool is_lost() const final { return lost_ || is_inherited(); }
  std::shared_ptr<Memory> allocate(int64_t bytes) final;
  std::shared_ptr<Program> compile(const KernelText& kernel) final;
  std::shared_ptr<Program> load(const KernelText& kernel, std::string_view binary) final;
  std::unique_ptr<Queue> make_queue() final;

  virtual std::unique_ptr<Batch> make_batch() = 0;

  /// Waits for all that any queue has submitted.
  virtual void finish() noexcept = 0;

  /// Whether it lives in the caller's context, where nothing should be kept longer than needed.
  virtual bool is_borrowed() const { return false; }

  /// Throws if the device is lost, or belongs to the parent process.
  void check_usable() const;

  /// Whether a destructor may call the driver. If not, the process's end frees all there is.
  bool may_release() const;

  [[noreturn]] void lose(std::string_view cause);
  [[noreturn]] void run_out_of_memory(std::string_view cause) const;
  [[noreturn]] void refuse_kernel(const KernelText& kernel, std::string_view log) const;

 protected:
  void enter() override { check_usable(); }

  virtual std::shared_ptr<Memory> make_memory(int64_t bytes) = 0;
  virtual std::shared_ptr<Program> compile_text(const KernelText& kernel) = 0;
  virtual std::shared_ptr<Program> load_binary(const KernelText& kernel,
                                               std::string_view binary) = 0;

  template <class Derived>
  std::shared_ptr<Derived> shared() {
    return std::static_pointer_cast<Derived>(shared_from_this());
  }

  /// Whether it was opened before a fork, and this is the child.
  bool is_inherited() const;

  DeviceInfo info_;

 private:
  void check_kernel(const KernelText& kernel) const;

  const int generation_;
  std::atomic<bool> lost_ = false;
};

/// A device that a driver has found.
struct Candidate {
  DeviceInfo info;
  /// Among real GPUs, these come last.
  bool is_integrated = false;
  std::function<std::shared_ptr<DriverDevice>()> open;
};

// Each gives at least one, or throws a `DeviceError` that says why not.
std::vector<Candidate> find_cuda_devices();
std::vector<Candidate> find_gles_devices();
std::vector<Candidate> find_opencl_devices();
std::vector<Candidate> find_vulkan_devices();

std::shared_ptr<DriverDevice> borrow_current_gles_context();

}  // namespace lamina::gpu
