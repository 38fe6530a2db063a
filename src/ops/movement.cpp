#include "ops/movement.h"

#include "base/strided.h"

namespace lamina {
namespace {

Tensor dense_copy(const Tensor& tensor, const Shape& shape, Sizes strides) {
  Tensor result(tensor.dtype(), shape);
  copy_strided(shape, size_of(tensor.dtype()), tensor.data(), strides, result.data(),
               dense_strides(shape));
  return result;
}

/// The offsets number the blocks that the axes before `axis` pick out.
void select_block(const Tensor& from, int64_t from_offset,
                  std::span<const std::vector<int64_t>> sources, const Tensor& to,
                  int64_t to_offset, std::size_t axis) {
  if (axis == sources.size()) {
    copy_elements(from, from_offset, to, to_offset);
    return;
  }
  for (int64_t i = 0; i < to.shape()[axis]; ++i) {
    if (sources[axis][i] >= 0) {
      select_block(from, from_offset * from.shape()[axis] + sources[axis][i], sources, to,
                   to_offset * to.shape()[axis] + i, axis + 1);
    }
  }
}

}  // namespace

void fill(const Tensor& tensor, const Tensor& value) {
  const std::uint64_t zero = 0;
  copy_strided(Shape{tensor.size()}, size_of(tensor.dtype()), value ? value.data() : &zero,
               Strides{0}, tensor.data(), Strides{1});
}

Tensor stretched(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) {
    return tensor;
  }
  return dense_copy(tensor, shape,
                    broadcast_strides(tensor.shape(), dense_strides(tensor.shape()), shape));
}

Tensor permuted(const Tensor& tensor, Sizes order) {
  const Strides dense = dense_strides(tensor.shape());
  Shape shape;
  Strides strides;
  for (const int64_t axis : order) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  return dense_copy(tensor, shape, strides);
}

void select(const Tensor& from, std::span<const std::vector<int64_t>> sources, const Tensor& to) {
  select_block(from, 0, sources, to, 0, 0);
}

}  // namespace lamina
