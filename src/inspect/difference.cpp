#include "inspect/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "base/elements.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// Kernels take denormal numbers for zero, and so may lose anything near them.
constexpr double kLeastFloor = 1e-30;

/// Its range holds the square of any double.
using Square = long double;

/// `nearest` is what each element is compared with, and `want` gives the scale.
double distance(std::span<const double> got, std::span<const double> nearest,
                std::span<const double> want, double floor) {
  Square error = 0;
  Square norm = 0;
  for (size_t index = 0; index < got.size(); ++index) {
    const Square a = got[index];
    const Square b = nearest[index];
    if (std::isfinite(a) && std::isfinite(b)) {
      error += (a - b) * (a - b);
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return kMismatch;
    }
    norm += std::isfinite(want[index]) ? Square{want[index]} * want[index] : 0;
  }
  floor = std::max(floor, kLeastFloor);
  norm = std::max<Square>(norm, floor * floor * std::max<double>(got.size(), 1));
  return static_cast<double>(std::min<Square>(std::sqrt(error / norm), kMismatch));
}

std::string describe_type(const Tensor& tensor) {
  return !tensor ? "an empty optional"
         : tensor.dtype() == DType::sequence
             ? fmt::format("a sequence of {}", tensor.size())
             : fmt::format("{} {}", name_of(tensor.dtype()), to_string(tensor.shape()));
}

/// With enough digits to tell it from any other of its type.
std::string describe_element(const Tensor& tensor, size_t index) {
  if (!is_floating(tensor.dtype())) {
    const int64_t value = to_integers(tensor)[index];
    return tensor.dtype() == DType::uint64 ? fmt::to_string(static_cast<uint64_t>(value))
                                           : fmt::to_string(value);
  }
  const double value = to_doubles(tensor)[index];
  return std::isnan(value)                  ? "NaN"
         : tensor.dtype() == DType::float64 ? fmt::to_string(value)
                                            : fmt::format("{:.9g}", value);
}

size_t worst_element(const Tensor& got, const Tensor& want) {
  std::vector<double> gaps = to_doubles(got);
  std::ranges::transform(gaps, to_doubles(want), gaps.begin(), [](double ours, double theirs) {
    const double gap = std::abs(ours - theirs);
    const bool is_same = ours == theirs || (std::isnan(ours) && std::isnan(theirs));
    return is_same ? 0 : std::isnan(gap) ? std::numeric_limits<double>::infinity() : gap;
  });
  const auto worst = std::ranges::max_element(gaps);
  if (*worst > 0 || is_floating(got.dtype()) || is_floating(want.dtype())) {
    return worst - gaps.begin();
  }
  // Large integers may differ by less than a double can hold.
  const auto ours = to_integers(got);
  const auto theirs = to_integers(want);
  return std::mismatch(ours.begin(), ours.end() - 1, theirs.begin()).first - ours.begin();
}

std::string contrast(const std::string& label, const Tensor& got, const Tensor& want) {
  const bool are_alike = got.shape() == want.shape() && got.size() > 0;
  if (are_alike && got.dtype() == DType::sequence && want.dtype() == DType::sequence) {
    std::vector<double> errors(got.size());
    for (int64_t item = 0; item < got.size(); ++item) {
      errors[item] = relative_error(got.data<Tensor>()[item], want.data<Tensor>()[item]);
    }
    const auto worst = std::ranges::max_element(errors) - errors.begin();
    return contrast(fmt::format("{}[{}]", label, worst), got.data<Tensor>()[worst],
                    want.data<Tensor>()[worst]);
  }
  if (!are_alike || is_container(got.dtype()) || is_container(want.dtype())) {
    return fmt::format("{} is {}, and should be {}", label, describe_type(got),
                       describe_type(want));
  }
  const size_t worst = worst_element(got, want);
  Shape place = dense_strides(got.shape());
  for (size_t axis = 0; axis < place.size(); ++axis) {
    place[axis] = static_cast<int64_t>(worst) / place[axis] % got.shape()[axis];
  }
  return fmt::format("{}{} is {}, and should be {}", label, place.empty() ? "" : to_string(place),
                     describe_element(got, worst), describe_element(want, worst));
}

}  // namespace

Tensor converted(const Tensor& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape());
  store(to_doubles(tensor), result);
  return result;
}

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return 5e-3;
    case DType::bfloat16:
      return 2e-2;
    default:
      return is_floating(dtype) ? 1e-4 : 0;
  }
}

double relative_error(const Tensor& got, const Tensor& want, double floor) {
  if (got.shape() != want.shape() ||
      (got.dtype() != want.dtype() && (is_container(got.dtype()) || is_container(want.dtype())))) {
    return kMismatch;
  }
  if (is_container(got.dtype())) {
    double worst = 0;
    for (int64_t item = 0; item < got.size(); ++item) {
      worst = std::max(worst,
                       relative_error(got.data<Tensor>()[item], want.data<Tensor>()[item], floor));
    }
    return worst;
  }
  const std::vector<double> wanted = to_doubles(want);
  const double error = distance(to_doubles(got), wanted, wanted, floor);
  // Large integers may differ by less than a double can hold.
  const bool differs_unseen = error == 0 && !is_floating(got.dtype()) &&
                              !is_floating(want.dtype()) && to_integers(got) != to_integers(want);
  return differs_unseen ? std::numeric_limits<double>::epsilon() : error;
}

std::string describe_difference(std::string_view name, const Tensor& got, const Tensor& want) {
  return contrast(fmt::format("\"{}\"", name), got, want);
}

double root_mean_square(const Tensor& tensor) {
  Square sum = 0;
  for (const Square value : to_doubles(tensor)) {
    sum += std::isfinite(value) ? value * value : 0;
  }
  return static_cast<double>(std::sqrt(sum / std::max<int64_t>(tensor.size(), 1)));
}

bool has_non_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::sequence) {
    return std::any_of(tensor.data<Tensor>(), tensor.data<Tensor>() + tensor.size(),
                       has_non_finite);
  }
  return is_floating(tensor.dtype()) && !std::ranges::all_of(to_doubles(tensor), [](double value) {
           return std::isfinite(value);
         });
}

Envelope::Envelope(const Tensor& want)
    : want_(want), low_(to_doubles(want)), high_(low_), may_be_nan_(low_.size()) {
  include(want);
}

void Envelope::include(const Tensor& other) {
  if (other.shape() != want_.shape()) {
    return;
  }
  const std::vector<double> values = to_doubles(other);
  for (size_t index = 0; index < values.size(); ++index) {
    low_[index] = std::fmin(low_[index], values[index]);
    high_[index] = std::fmax(high_[index], values[index]);
    may_be_nan_[index] = may_be_nan_[index] || std::isnan(values[index]);
  }
}

double Envelope::error_of(const Tensor& got, double floor) const {
  if (got.shape() != want_.shape() || low_ == high_) {
    return relative_error(got, want_, floor);
  }
  const std::vector<double> values = to_doubles(got);
  std::vector<double> nearest(values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    const double value = values[index];
    const bool is_excused = std::isnan(value) && may_be_nan_[index];
    // A few trials seldom reach the ends of the true range, as at the teeth of x - Floor(x).
    const double width = high_[index] - low_[index];
    const double margin = std::isfinite(width) ? width / 2 : 0;
    nearest[index] = is_excused || (value >= low_[index] - margin && value <= high_[index] + margin)
                         ? value
                     : value > high_[index] ? high_[index] + margin
                                            : low_[index] - margin;
  }
  return distance(values, nearest, to_doubles(want_), floor);
}

}  // namespace lamina
