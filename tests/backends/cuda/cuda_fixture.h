// What a program that uses CUDA beside Lamina has: its own memory and streams. All of it works on
// the emulator and on a GPU.
#pragma once

#include <optional>

#include "backends/gpu/driver_fixture.h"
#include "backends/gpu/drivers/cuda/script.h"
#include "lamina/cuda.h"
#include "support/checks.h"

namespace lamina::test {

inline Options on_cuda(const std::string& precision = "f32") {
  return {.backend = "cuda", .precision = precision, .fallback = false};
}

inline gpu::cuda::CudaDevice& cuda_device_at(int index) {
  return static_cast<gpu::cuda::CudaDevice&>(*gpu::open_device("cuda", index));
}

class CallerStream {
 public:
  explicit CallerStream(int index = 0);
  ~CallerStream();
  CallerStream(const CallerStream&) = delete;
  CallerStream& operator=(const CallerStream&) = delete;

  /// Memory of exactly that size, which lasts as long as this. Nothing waits for the copy.
  void* upload(const Tensor& tensor);

  /// Waits for this stream alone.
  Tensor download(const void* from, DType dtype, const Shape& shape);

  gpu::cuda::CudaDevice& device;
  gpu::cuda::Stream handle = nullptr;

 private:
  std::vector<gpu::cuda::Pointer> buffers_;
  std::vector<std::unique_ptr<gpu::cuda::Pinned>> pinned_;
};

/// Counts the driver's calls for as long as it lives.
class DriverCalls {
 public:
  struct Counts {
    int kernels = 0;
    int copies = 0;
    int graphs_made = 0;
    int graphs_launched = 0;
    int kernels_changed = 0;
    int waits = 0;
    /// Allocations less frees, on the device and pinned.
    int buffers_held = 0;
    gpu::cuda::Stream last_graph_stream = nullptr;
  };

  DriverCalls();
  ~DriverCalls();
  DriverCalls(const DriverCalls&) = delete;
  DriverCalls& operator=(const DriverCalls&) = delete;

  /// Since the last call.
  Counts take();
};

}  // namespace lamina::test
