#include "cuda_tensors.h"

#include <bit>
#include <memory>

#include "lamina/cuda.h"

namespace lamina::python {
namespace {

DType from_dlpack(nb::dlpack::dtype given) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16, DType::float64,
                            DType::int8, DType::int16, DType::int32, DType::int64, DType::uint8,
                            DType::uint16, DType::uint32, DType::uint64, DType::boolean}) {
    if (to_dlpack(dtype) == given) {
      return dtype;
    }
  }
  throw InvalidInput("its elements are not of a type that a model can take");
}

}  // namespace

CudaView::CudaView(nb::handle capsule, std::optional<std::uintptr_t> stream, bool writes) {
  nb::ndarray<nb::device::cuda> writable;
  if (writes ? !nb::try_cast(capsule, writable, false) : !nb::try_cast(capsule, array_, false)) {
    throw InvalidInput(writes ? "it is read-only, or not in CUDA memory"
                              : "it is not in CUDA memory");
  }
  if (writes) {
    array_ = decltype(array_)(writable);
  }
  const DType dtype = from_dlpack(array_.dtype());
  const Shape shape(array_.shape_ptr(), array_.shape_ptr() + array_.ndim());
  const Strides strides(array_.stride_ptr(), array_.stride_ptr() + array_.ndim());
  const auto own = stream ? std::optional(std::bit_cast<void*>(*stream)) : std::nullopt;
  view_ = writes ? cuda_view(dtype, writable.data(), shape, strides, own)
                 : cuda_view(dtype, array_.data(), shape, strides, own);
}

nb::object to_capsule(const Tensor& tensor, std::uintptr_t stream) {
  using Share = std::shared_ptr<void>;
  const Share data = cuda_data(tensor, std::bit_cast<void*>(stream));
  const nb::capsule owner(std::make_unique<Share>(data).release(), [](void* share) noexcept {
    std::default_delete<Share>()(static_cast<Share*>(share));
  });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::cast(nb::ndarray<>(data.get(), shape.size(), shape.data(), owner, nullptr,
                                to_dlpack(tensor.dtype()), nb::device::cuda::value,
                                cuda_device(tensor).value_or(0)));
}

}  // namespace lamina::python
