// The shape of the zeros that a stream's state starts as, where the file leaves axes open.
//
// An open axis is either steady, like a batch: a frame gives back the size that it was given. Or it
// grows, like a decoder's cache, and then it starts at 0. Names suggest which; a trial decides.
#pragma once

#include "runtime/stream_model.h"

namespace lamina {

Tensor zero_tensor(DType dtype, Shape shape);

/// The shape of a declaration whose open axes all have that size.
Shape shape_with_open_axes(const ValueInfo& value, int64_t size);

/// Whether the input is a state that is yet to be made of zeros.
bool needs_zeros(const StreamInput& input, const Tensor& tensor);

/// By input, the shape of each that `needs_zeros`, given all the others. Throws `InvalidInput` if
/// none fits, or if an axis could as well be steady as start at 0.
std::vector<Shape> zero_state_shapes(const StreamModel& model, const Tensors& inputs);

}  // namespace lamina
