// Reading and writing the elements of a tensor of any type, for code where speed does not matter.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lamina/tensor.h"

namespace lamina {

bool is_floating(DType dtype);
bool is_unsigned(DType dtype);

/// Exact, but for 64-bit integers beyond 2^53.
std::vector<double> to_doubles(const Tensor& tensor);

/// Exact for integers; a uint64 keeps its bits. Floats lose their fraction and saturate.
std::vector<std::int64_t> to_integers(const Tensor& tensor);

/// Rounds to nearest for a floating type. For an integer type it drops the fraction and wraps;
/// NaN gives 0.
void store(std::span<const double> values, const Tensor& tensor);

/// Wraps to the width of an integer type.
void store(std::span<const std::int64_t> values, const Tensor& tensor);

template <class T>
Tensor make_tensor(Shape shape, const std::vector<T>& values) {
  Tensor tensor(dtype_of<T>(), std::move(shape));
  std::copy(values.begin(), values.end(), tensor.data<T>());
  return tensor;
}

/// The same elements, shared, under another shape of the same size.
Tensor reshaped(const Tensor& tensor, Shape shape);

/// A tensor over memory that someone else keeps alive.
Tensor borrow(DType dtype, Shape shape, const void* data);

}  // namespace lamina
