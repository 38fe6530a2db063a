// DLPack tensors on a CUDA device. Everything here needs the GIL.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>

#include "convert.h"

namespace lamina::python {

/// The caller's tensor, whose memory it holds for as long as it lives.
class CudaView {
 public:
  /// See `cuda_view` for the stream.
  CudaView(nb::handle capsule, std::optional<std::uintptr_t> stream, bool writes);

  const TensorView& get() const { return view_; }

 private:
  nb::ndarray<nb::ro, nb::device::cuda> array_;
  TensorView view_;
};

/// A DLPack capsule of a result on a CUDA device, for work on that stream.
nb::object to_capsule(const Tensor& tensor, std::uintptr_t stream);

}  // namespace lamina::python
