// The elements of a tensor of any type, as numbers.
#pragma once

#include <cstdint>

#include "lamina/tensor.h"

namespace lamina::cli {

/// Holds every value of every element type exactly, 64-bit integers included.
using Number = long double;

bool is_floating(DType dtype);

Number element(const Tensor& tensor, std::int64_t index);

/// A floating type rounds to nearest. An integer type drops the fraction and saturates.
void set_element(const Tensor& tensor, std::int64_t index, Number value);

/// Refuses if a value would change, other than by rounding from one floating type to another.
Tensor convert(const Tensor& tensor, DType dtype);

/// Over the elements that are finite; the three figures are NaN if there is none.
struct Statistics {
  double minimum;
  double maximum;
  double mean;
  std::int64_t not_finite;
};

Statistics statistics_of(const Tensor& tensor);

}  // namespace lamina::cli
