// An OpenCL context. The library keeps alive whatever a queued command uses.
#pragma once

#include <mutex>

#include "backends/gpu/drivers/driver_device.h"
#include "backends/gpu/drivers/opencl/api.h"

namespace lamina::gpu::opencl {

class OpenclDevice final : public DriverDevice {
 public:
  OpenclDevice(cl_platform_id platform, cl_device_id device, const DeviceInfo& info);
  ~OpenclDevice() override;

  std::unique_ptr<Batch> make_batch() override;
  void finish() noexcept override { cl().clFinish(queue_); }

  /// All batches share it, and it runs in order: so each sees what the others submitted.
  cl_command_queue queue() const { return queue_; }

  void check(cl_int status, const char* doing);

  /// Bytes in all buffers.
  std::atomic<int64_t> allocated = 0;

 private:
  std::shared_ptr<Memory> make_memory(int64_t bytes) override;
  std::shared_ptr<Program> compile_text(const KernelText& kernel) override;
  std::shared_ptr<Program> load_binary(const KernelText& kernel, std::string_view binary) override;

  cl_device_id device_;
  int64_t capacity_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
};

class OpenclMemory final : public DriverMemory {
 public:
  using DriverMemory::DriverMemory;
  ~OpenclMemory() override;

  cl_mem buffer = nullptr;
};

class OpenclProgram final : public DriverProgram {
 public:
  using DriverProgram::DriverProgram;
  ~OpenclProgram() override;

  std::string binary() const override;

  cl_program program = nullptr;
  cl_kernel entry = nullptr;
  /// Held from setting the arguments until the kernel is queued, which copies them.
  mutable std::mutex arguments;
};

}  // namespace lamina::gpu::opencl
