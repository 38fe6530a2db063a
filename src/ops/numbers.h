// The two kinds of number that reference kernels compute in: double, and 64-bit integers that wrap.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"

namespace lamina {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `T` is double or int64_t.
template <class T>
std::vector<T> elements_of(const Tensor& tensor) {
  if constexpr (std::is_same_v<T, double>) {
    return to_doubles(tensor);
  } else {
    return to_integers(tensor);
  }
}

/// Arithmetic on floating-point elements. A NaN wins a minimum and a maximum.
struct Reals {
  using Number = double;

  static double add(double a, double b) { return a + b; }
  static double subtract(double a, double b) { return a - b; }
  static double multiply(double a, double b) { return a * b; }
  static double absolute(double a) { return std::abs(a); }
  static bool less(double a, double b) { return a < b; }
  static double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
  static double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
  static double lowest() { return -kInfinity; }
  static double highest() { return kInfinity; }
};

/// The same on the elements of an integer type or bool, as `to_integers` gives them.
class Integers {
 public:
  using Number = int64_t;

  explicit Integers(DType dtype)
      : signed_(!is_unsigned(dtype) && dtype != DType::boolean),
        bits_(dtype == DType::boolean ? 1 : 8 * static_cast<int>(size_of(dtype))) {}

  static int64_t add(int64_t a, int64_t b) { return bits(a) + bits(b); }
  static int64_t subtract(int64_t a, int64_t b) { return bits(a) - bits(b); }
  static int64_t multiply(int64_t a, int64_t b) { return bits(a) * bits(b); }
  int64_t absolute(int64_t a) const { return less(a, 0) ? subtract(0, a) : a; }
  bool less(int64_t a, int64_t b) const { return signed_ ? a < b : bits(a) < bits(b); }
  int64_t minimum(int64_t a, int64_t b) const { return less(a, b) ? a : b; }
  int64_t maximum(int64_t a, int64_t b) const { return less(a, b) ? b : a; }
  int64_t lowest() const { return signed_ ? ~highest() : 0; }
  int64_t highest() const { return ~std::uint64_t{0} >> (64 - bits_ + (signed_ ? 1 : 0)); }

  /// Rounds towards zero.
  int64_t divide(int64_t a, int64_t b) const {
    if (b == 0) {
      throw InvalidInput("an integer is divided by zero");
    }
    if (!signed_) {
      return bits(a) / bits(b);
    }
    return b == -1 ? subtract(0, a) : a / b;
  }

  /// Rounds towards minus infinity.
  int64_t divide_down(int64_t a, int64_t b) const {
    const int64_t quotient = divide(a, b);
    return multiply(quotient, b) != a && less(a, 0) != less(b, 0) ? quotient - 1 : quotient;
  }

 private:
  static std::uint64_t bits(int64_t a) { return static_cast<std::uint64_t>(a); }

  bool signed_;
  int bits_;
};

/// Calls the kernel with `Reals` or `Integers`, whichever suits the type.
template <class Kernel>
void with_arithmetic(DType dtype, const Kernel& kernel) {
  if (is_floating(dtype)) {
    kernel(Reals());
  } else {
    kernel(Integers(dtype));
  }
}

}  // namespace lamina
