#include "lamina/cuda.h"

#include "backends/gpu/drivers/drivers.h"
#include "backends/gpu/foreign.h"
#include "base/error.h"

namespace lamina {
namespace {

/// `host` describes the array as if it were in host memory.
TensorView as_foreign(const TensorView& host, std::optional<void*> stream) {
  if (host.dtype() == DType::sequence) {
    throw InvalidInput("a sequence cannot be in CUDA memory");
  }
  if (element_count(host.shape()) == 0) {
    return host;
  }
  return Remote::tensor(host.dtype(), host.shape(), std::make_shared<gpu::Foreign>(host, stream));
}

}  // namespace

TensorView cuda_view(DType dtype, void* data, Shape shape, Strides strides,
                     std::optional<void*> stream) {
  return as_foreign({dtype, data, std::move(shape), std::move(strides)}, stream);
}

TensorView cuda_view(DType dtype, const void* data, Shape shape, Strides strides,
                     std::optional<void*> stream) {
  return as_foreign({dtype, data, std::move(shape), std::move(strides)}, stream);
}

std::optional<int> cuda_device(const Tensor& tensor) {
  const gpu::Resident* resident = gpu::Resident::of(tensor);
  return resident != nullptr ? gpu::cuda_ordinal(*resident->gpu->device) : std::nullopt;
}

std::shared_ptr<void> cuda_data(const Tensor& tensor, void* stream) {
  if (!cuda_device(tensor)) {
    throw InvalidInput("the tensor is no result that the cuda backend has kept on its device");
  }
  return gpu::export_cuda_memory(gpu::Resident::of(tensor)->memory, stream);
}

}  // namespace lamina
