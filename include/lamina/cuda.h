// Passing CUDA memory to and from the cuda backend without a copy. It needs none of CUDA's headers:
// a stream is a `cudaStream_t` of the device's primary context, and null is the default stream.
#pragma once

#include <memory>
#include <optional>

#include "lamina/tensor.h"

namespace lamina {

/// The caller's array on a CUDA device, as a feed or, unless it is const, as a buffer for
/// `Runner::run`. The view keeps the address and the strides to itself: its `data()` is null.
///
/// A run goes onto the stream, after what that holds. If nothing has to come back to the host, it
/// may return without waiting, and the memory must last until the stream has got past it. With no
/// stream, it takes the default one and waits.
///
/// Throws `InvalidInput` unless the elements are aligned and in a device's memory.
LAMINA_API TensorView cuda_view(DType dtype, void* data, Shape shape, Strides strides = {},
                                std::optional<void*> stream = {});
LAMINA_API TensorView cuda_view(DType dtype, const void* data, Shape shape, Strides strides = {},
                                std::optional<void*> stream = {});

/// The device of a result that the cuda backend has kept there. None for any other tensor.
LAMINA_API std::optional<int> cuda_device(const Tensor& tensor);

/// The elements of such a result, dense and row-major, for work that is put on the stream from now
/// on. They live as long as the pointer, and then until that work is done.
LAMINA_API std::shared_ptr<void> cuda_data(const Tensor& tensor, void* stream = nullptr);

}  // namespace lamina
