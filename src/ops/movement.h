// Ways in which reference kernels move elements, whatever their type.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "base/shape.h"
#include "lamina/tensor.h"

namespace lamina {

inline std::byte* address_of(const Tensor& tensor, int64_t element) {
  return static_cast<std::byte*>(tensor.data()) +
         element * static_cast<int64_t>(size_of(tensor.dtype()));
}

/// Copies `count` adjacent elements between tensors of one type.
inline void copy_elements(const Tensor& from, int64_t from_offset, const Tensor& to,
                          int64_t to_offset, int64_t count = 1) {
  if (count > 0) {
    std::memcpy(address_of(to, to_offset), address_of(from, from_offset),
                count * size_of(to.dtype()));
  }
}

/// Sets every element to the one of `value`, or to zero if there is no such tensor.
void fill(const Tensor& tensor, const Tensor& value = {});

/// The tensor broadcast to the shape. It may share the elements.
Tensor stretched(const Tensor& tensor, const Shape& shape);

/// A copy whose axis i is the tensor's axis `order[i]`.
Tensor permuted(const Tensor& tensor, Sizes order);

/// to[i, j, ...] = from[sources[0][i], sources[1][j], ...]. Where a source is negative, the element
/// is left as it is.
void select(const Tensor& from, std::span<const std::vector<int64_t>> sources, const Tensor& to);

/// A dense tensor seen as lanes, each of which runs along the axes in [first, end).
struct Lanes {
  Lanes(Sizes shape, int64_t first, int64_t end)
      : outer(element_count(shape.first(first))),
        length(element_count(shape.subspan(first, end - first))),
        inner(element_count(shape.subspan(end))) {}
  Lanes(Sizes shape, int64_t axis) : Lanes(shape, axis, axis + 1) {}

  int64_t count() const { return outer * inner; }

  /// Where element i of a lane lies.
  int64_t at(int64_t lane, int64_t i) const {
    return (lane / inner * length + i) * inner + lane % inner;
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace lamina
