#include "ops/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>

#include "base/shape.h"

namespace lamina {
namespace {

/// A pass costs in proportion to its radix. Beyond this one, the convolution is cheaper.
constexpr int kLargestRadix = 31;

/// Without the recovery of infinities that makes the standard product a function call.
Complex complex_product(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex times_minus_i(Complex a) {
  return {a.imag(), -a.real()};
}

/// exp(-2 pi i k / n), which is exact at whole quarters of a turn.
Complex root_of_unity(int64_t k, int64_t n) {
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex root(std::cos(angle), -std::sin(angle));
  for (int64_t quarter = 0; quarter < 4 * k / n; ++quarter) {
    root = times_minus_i(root);
  }
  return root;
}

/// The first `count` powers of exp(-2 pi i / n).
std::vector<Complex> roots_of_unity(int64_t count, int64_t n) {
  std::vector<Complex> roots(count);
  for (int64_t k = 0; k < count; ++k) {
    const bool turned = n % 4 == 0 && k >= n / 4;
    roots[k] = turned ? times_minus_i(roots[k - n / 4]) : root_of_unity(k, n);
  }
  return roots;
}

/// The transform of `radix` values that lie `gap` apart, where roots[gap] is the radix's own root.
/// An odd radix pairs each value with its mirror image, whose factors are the conjugates.
template <int kRadix>
void butterfly(int radix, const Complex* x, int64_t gap, const Complex* roots, Complex* y) {
  if constexpr (kRadix == 2) {
    y[0] = x[0] + x[gap];
    y[1] = x[0] - x[gap];
  } else if constexpr (kRadix == 4) {
    const Complex even_sum = x[0] + x[2 * gap];
    const Complex even_difference = x[0] - x[2 * gap];
    const Complex odd_sum = x[gap] + x[3 * gap];
    const Complex odd_difference = times_minus_i(x[gap] - x[3 * gap]);
    y[0] = even_sum + odd_sum;
    y[1] = even_difference + odd_difference;
    y[2] = even_sum - odd_sum;
    y[3] = even_difference - odd_difference;
  } else {
    y[0] = x[0];
    for (int k = 1; 2 * k < radix; ++k) {
      y[0] += x[k * gap] + x[(radix - k) * gap];
      Complex cosines = x[0];
      Complex sines = 0;
      for (int j = 1, power = k; 2 * j < radix; ++j, power += power + k < radix ? k : k - radix) {
        cosines += (x[j * gap] + x[(radix - j) * gap]) * roots[power * gap].real();
        sines += (x[j * gap] - x[(radix - j) * gap]) * roots[power * gap].imag();
      }
      y[k] = cosines - times_minus_i(sines);
      y[radix - k] = cosines + times_minus_i(sines);
    }
  }
}

/// One pass of Stockham's algorithm, which needs no reordering: `count` interleaved transforms
/// become `radix` times as many shorter ones. `kRadix` is zero for an odd radix.
template <int kRadix>
void stockham_pass(int odd_radix, int64_t count, std::span<const Complex> roots,
                   const Complex* from, Complex* to) {
  const int radix = kRadix != 0 ? kRadix : odd_radix;
  const int64_t gap = std::ssize(roots) / radix;
  std::array<Complex, kRadix != 0 ? kRadix : kLargestRadix> y;
  for (int64_t first = 0; first < gap; first += count) {
    for (int64_t i = 0; i < count; ++i) {
      butterfly<kRadix>(radix, from + first + i, gap, roots.data(), y.data());
      Complex* place = to + first * radix + i;
      place[0] = y[0];
#pragma GCC unroll 3
      for (int k = 1; k < radix; ++k) {
        place[k * count] = complex_product(y[k], roots[first * k]);
      }
    }
  }
}

}  // namespace

Fourier::Fourier(int64_t length) {
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) {
    radices_.push_back(4);
  }
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    for (; rest % radix == 0; rest /= radix) {
      radices_.push_back(radix);
    }
  }
  if (rest == 1) {
    roots_ = roots_of_unity(length, length);
    scratch_.resize(length);
    return;
  }
  // j k = (j^2 + k^2 - (k - j)^2) / 2, so the sum is a convolution with exp(pi i j^2 / n).
  const int64_t padded = std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1));
  longer_ = std::make_unique<Fourier>(padded);
  scratch_.resize(padded);
  chirp_.resize(length);
  chirp_spectrum_.resize(padded);
  for (int64_t j = 0, square = 0; j < length; square = (square + 2 * j + 1) % (2 * length), ++j) {
    chirp_[j] = root_of_unity(square, 2 * length);
    chirp_spectrum_[j] = std::conj(chirp_[j]) / static_cast<double>(padded);
    chirp_spectrum_[(padded - j) % padded] = chirp_spectrum_[j];
  }
  longer_->transform(chirp_spectrum_);
}

void Fourier::transform(std::span<Complex> x) {
  if (longer_) {
    transform_by_convolution(x);
  } else {
    transform_by_factors(x);
  }
}

void Fourier::transform_by_factors(std::span<Complex> x) {
  Complex* from = x.data();
  Complex* to = scratch_.data();
  int64_t count = 1;
  for (const int radix : radices_) {
    const auto pass = radix == 4   ? stockham_pass<4>
                      : radix == 2 ? stockham_pass<2>
                                   : stockham_pass<0>;
    pass(radix, count, roots_, from, to);
    std::swap(from, to);
    count *= radix;
  }
  if (from != x.data()) {
    std::ranges::copy(scratch_, x.begin());
  }
}

void Fourier::transform_by_convolution(std::span<Complex> x) {
  std::ranges::fill(scratch_, 0);
  std::ranges::transform(x, chirp_, scratch_.begin(), complex_product);
  longer_->transform(scratch_);
  // The inverse transform is the conjugate of the conjugate's transform.
  for (std::size_t k = 0; k < scratch_.size(); ++k) {
    scratch_[k] = std::conj(complex_product(scratch_[k], chirp_spectrum_[k]));
  }
  longer_->transform(scratch_);
  for (std::size_t k = 0; k < x.size(); ++k) {
    x[k] = complex_product(std::conj(scratch_[k]), chirp_[k]);
  }
}

RealFourier::RealFourier(int64_t length)
    : fourier_(length % 2 == 0 ? length / 2 : length),
      pairs_(length % 2 == 0 ? length / 2 : 0),
      roots_(roots_of_unity(std::ssize(pairs_), length)) {}

void RealFourier::transform(std::span<Complex> x) {
  const std::size_t half = pairs_.size();
  if (half == 0) {
    fourier_.transform(x);
    x[0].imag(0);
    return;
  }
  // The even samples go in as real parts and the odd ones as imaginary parts. The symmetry of a
  // real signal's spectrum then tells their two spectra apart.
  for (std::size_t j = 0; j < half; ++j) {
    pairs_[j] = {x[2 * j].real(), x[2 * j + 1].real()};
  }
  fourier_.transform(pairs_);
  for (std::size_t k = 0; k < half; ++k) {
    const Complex mirrored = std::conj(pairs_[k == 0 ? 0 : half - k]);
    const Complex even = 0.5 * (pairs_[k] + mirrored);
    const Complex odd = complex_product(0.5 * times_minus_i(pairs_[k] - mirrored), roots_[k]);
    x[k] = even + odd;
    x[half + k] = even - odd;
  }
}

}  // namespace lamina
