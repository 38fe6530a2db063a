// The integer weights and biases of an affine layer or a convolution.
#pragma once

#include <memory>
#include <vector>

#include "backends/int16/arithmetic.h"
#include "base/function_ref.h"
#include "lamina/tensor.h"

namespace lamina::int16 {

/// They are held once, in the order in which the kernels read them.
class Matrix {
 public:
  /// A panel holds this many outputs. For each pair of terms it has that pair of each output.
  static constexpr int64_t kPanel = 32;
  /// The kernels' sums are exact up to this many terms.
  static constexpr int64_t kMostTerms = 65534;

  struct Form {
    bool operator==(const Form&) const = default;

    int64_t outputs = 0;
    /// In each output's sum: position-major, channel-minor.
    int64_t terms = 0;
    int64_t groups = 1;
    /// Each output has one channel of its own. There is then a row of all outputs for each term.
    bool is_depthwise = false;
    /// Of a depthwise one: all terms share a row, as in an average.
    bool is_level = false;
  };

  /// No weight is -32768, so that two products always fit 32 bits.
  Matrix(const Form& form, FunctionRef<int16_t(int64_t output, int64_t term)> weight,
         const std::vector<int32_t>& biases);

  bool operator==(const Matrix& other) const;

  const Form& form() const { return form_; }
  int16_t weight(int64_t output, int64_t term) const { return *address(output, term); }
  int32_t bias(int64_t output) const { return *biases(output); }

  /// Zeros pad each group's outputs to whole panels, and a panel's terms to whole pairs.
  const int16_t* address(int64_t output, int64_t term) const;
  const int32_t* biases(int64_t output) const { return &biases_[padded(output)]; }
  const Tensor& storage() const { return weights_; }

  /// How many pairs of terms can be summed in 32 bits, if no input's magnitude is above `peak`.
  int64_t safe_pairs(int64_t peak) const;

 private:
  int64_t padded(int64_t output) const;
  void weigh_blocks();

  Form form_;
  /// The outputs of a group, or all of a depthwise one.
  int64_t section_;
  Tensor weights_;
  std::vector<int32_t> biases_;
  /// For blocks of 1, 2, 4, ... pairs: the largest sum of magnitudes in any.
  std::vector<int64_t> heaviest_;
};

}  // namespace lamina::int16
