// A CUDA device, in its primary context, which PyTorch and CUDA's runtime use too.
#pragma once

#include <atomic>
#include <mutex>

#include "backends/gpu/drivers/cuda/compiler.h"
#include "backends/gpu/drivers/driver_device.h"
#include "base/function_ref.h"

namespace lamina::gpu::cuda {

/// A number that nothing else in the process has had. An address may be used again.
int64_t next_serial();

/// Such as "CUDA_ERROR_OUT_OF_MEMORY".
std::string describe_status(Status status);

class CudaDevice final : public DriverDevice {
 public:
  /// Makes the context current on this thread, where a `Turn` would refuse a lost device.
  class Scope {
   public:
    explicit Scope(const DriverDevice& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    /// See `may_release`.
    explicit operator bool() const { return is_current_; }

   private:
    bool is_current_;
  };

  CudaDevice(int ordinal, int handle, const DeviceInfo& info, const Compiler& compiler);
  ~CudaDevice() override;

  std::unique_ptr<Batch> make_batch() override;
  void finish() noexcept override;

  int ordinal() const { return ordinal_; }
  Context context() const { return context_; }

  void check(Status status, const char* doing);

  /// Has `launch` put a submission on a stream: the first of the callers', or else the device's
  /// own. It follows all earlier submissions and all that those streams hold, and they go on after
  /// it.
  void submit(std::span<const Stream> callers, FunctionRef<void(Stream)> launch);

  /// Has a caller's stream wait for all submissions so far.
  void hand_over(Stream stream);

  /// Has later submissions wait for what a caller's stream holds now. It may be destroyed already.
  void take_back(Stream stream) noexcept;

  /// Throws `InvalidInput` if the caller is capturing the stream into a graph.
  void refuse_capture(Stream stream);

 private:
  void enter() override;
  void leave() noexcept override;
  std::shared_ptr<Memory> make_memory(int64_t bytes) override;
  std::shared_ptr<Program> compile_text(const KernelText& kernel) override;
  std::shared_ptr<Program> load_binary(const KernelText& kernel, std::string_view binary) override;

  void join(Stream waiting, Stream awaited);
  void release() noexcept;

  const int ordinal_;
  const int handle_;
  const Compiler compiler_;
  Context context_ = nullptr;
  Stream stream_ = nullptr;

  /// Guards the rest, and so puts all submissions in one order.
  std::mutex order_;
  /// Follows the last submission.
  Event tail_ = nullptr;
  Event link_ = nullptr;
  /// The streams of `take_back` since then.
  std::vector<Stream> readers_;
};

class CudaMemory final : public DriverMemory {
 public:
  using DriverMemory::DriverMemory;
  ~CudaMemory() override;

  const int64_t serial = next_serial();
  Pointer address = 0;
  /// For a buffer that the caller owns: the stream that it uses it on.
  std::optional<Stream> stream;
  /// Whether another library's work may still read it.
  mutable std::atomic<bool> was_exported = false;
};

class CudaProgram final : public DriverProgram {
 public:
  CudaProgram(std::shared_ptr<DriverDevice> device, const KernelText& kernel, std::string_view code)
      : DriverProgram(std::move(device), kernel), shared_bytes(kernel.shared_bytes), code_(code) {}
  ~CudaProgram() override;

  Status load();
  std::string binary() const override { return code_; }

  const int64_t serial = next_serial();
  const int shared_bytes;
  Entry entry = nullptr;

 private:
  const std::string code_;
  Module module_ = nullptr;
};

}  // namespace lamina::gpu::cuda
