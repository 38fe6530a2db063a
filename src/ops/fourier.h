// The discrete Fourier transform of any length, in O(n log n) and double precision.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace lamina {

using Complex = std::complex<double>;

/// Holds the tables and the scratch for one length, so it serves one thread at a time.
class Fourier {
 public:
  /// The length is positive.
  explicit Fourier(std::int64_t length);

  /// x[k] becomes the sum over j of x[j] exp(-2 pi i j k / n).
  void transform(std::span<Complex> x);

 private:
  void transform_by_factors(std::span<Complex> x);
  void transform_by_convolution(std::span<Complex> x);

  std::vector<Complex> scratch_;

  /// For a length whose prime factors are all small.
  std::vector<int> radices_;
  std::vector<Complex> roots_;

  /// For any other, which Bluestein's algorithm turns into a convolution of a longer length.
  std::unique_ptr<Fourier> longer_;
  std::vector<Complex> chirp_;
  std::vector<Complex> chirp_spectrum_;
};

/// The same where all imaginary parts are zero, which halves the work for an even length.
class RealFourier {
 public:
  explicit RealFourier(std::int64_t length);

  void transform(std::span<Complex> x);

 private:
  Fourier fourier_;
  std::vector<Complex> pairs_;
  std::vector<Complex> roots_;
};

}  // namespace lamina
