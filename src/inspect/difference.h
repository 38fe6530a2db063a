// How far one tensor is from another.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lamina/tensor.h"

namespace lamina {

/// The error of a result that has another shape, or NaN or infinity in other places. No error is
/// larger, so that each is a number in JSON.
constexpr double kMismatch = 1e30;

constexpr bool is_half(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16;
}

/// The nearest numbers of another floating-point type.
Tensor converted(const Tensor& tensor, DType dtype);

/// The error that a step may have in values of this type. Integers may have none.
double tolerance_of(DType dtype);

/// |got - want| / |want| in the L2 norm, where `want` counts as having a root mean square of at
/// least `floor`. It is zero only if the two are equal. Of sequences, it is that of the worst item.
double relative_error(const Tensor& got, const Tensor& want, double floor = 0);

/// Names the element that differs most, or else the shapes. The two are not equal.
std::string describe_difference(std::string_view name, const Tensor& got, const Tensor& want);

/// Of the finite elements.
double root_mean_square(const Tensor& tensor);

bool has_non_finite(const Tensor& tensor);

/// The range that each element of a result takes over several ways of rounding.
class Envelope {
 public:
  explicit Envelope(const Tensor& want);

  /// A tensor of another shape changes nothing.
  void include(const Tensor& other);

  /// As `relative_error`, but only the distance to each element's range counts.
  double error_of(const Tensor& got, double floor) const;

 private:
  Tensor want_;
  std::vector<double> low_;
  std::vector<double> high_;
  std::vector<bool> may_be_nan_;
};

}  // namespace lamina
