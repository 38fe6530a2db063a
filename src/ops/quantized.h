// Conversions between real numbers and the integers that stand for them.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

inline bool is_byte(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::int8;
}

/// A whole tensor's: the integer q stands for (q - zero) scale.
struct Quantization {
  bool operator==(const Quantization&) const = default;

  DType dtype = DType::uint8;
  float scale = 1;
  int zero = 0;
};

/// Rounds halves to even, adds the zero point and saturates. NaN gives the type's lowest.
int64_t saturate_quotient(double quotient, int64_t zero, DType dtype);

/// Inputs: data, scale, zero point (optional).
class LinearConversion : public Operator {
 public:
  explicit LinearConversion(const Node& node);

  /// Element i of the data takes the scale and zero point at the sum of i[a] strides[a] over all
  /// axes a, where the index along `blocked_axis` is first divided by `block_size`.
  struct Spread {
    Strides strides;
    int64_t blocked_axis = -1;
  };

  /// Checks the shapes.
  Spread spread(const Arguments& inputs) const;

  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  int64_t axis;
  int64_t block_size;
  /// Undefined if the inputs decide.
  DType output_dtype;
};

class QuantizeLinear final : public LinearConversion {
 public:
  explicit QuantizeLinear(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  /// The type of the division. Undefined if it is the scale's.
  DType precision;
};

class DequantizeLinear final : public LinearConversion {
 public:
  using LinearConversion::LinearConversion;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
};

/// Outputs: data, scale, zero point. A NaN in the input makes the scale NaN.
class DynamicQuantizeLinear final : public Operator {
 public:
  /// For data within [low, high], which includes zero.
  static Quantization choose(float low, float high);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
};

/// Like `Load`, but its epilogue's operands are bytes that it dequantises, and it quantises the
/// result. They are its inputs too, and all have one shape. Only a backend that fuses can run it.
class QuantizedChain final : public Operator {
 public:
  QuantizedChain(std::vector<Quantization> of_operands, const Quantization& of_result)
      : operands(std::move(of_operands)), result(of_result) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  std::vector<Quantization> operands;
  Quantization result;
};

}  // namespace lamina
