// What ONNX Runtime's quantisers write beside the standard's quantised operators.
#include "base/error.h"
#include "onnx/expansion.h"

namespace lamina::onnx {
namespace {

Results expand_quantize_linear(Expansion& op) {
  return {
      op("QuantizeLinear", {op.input(0), op.input(1), op.optional(2)}, op.attributes({"axis"}))};
}

Results expand_dequantize_linear(Expansion& op) {
  return {
      op("DequantizeLinear", {op.input(0), op.input(1), op.optional(2)}, op.attributes({"axis"}))};
}

Results expand_dynamic_quantize_matmul(Expansion& op) {
  const std::vector<ValueId> a = op.edit.before(3, "DynamicQuantizeLinear", {op.input(0)});
  return {
      op.plus(scaled_product(op, a, {op.input(1), op.input(2), op.optional(3)}), op.optional(4))};
}

Results expand_matmul_integer_to_float(Expansion& op) {
  const ValueId product = scaled_product(op, {op.input(0), op.input(2), op.optional(4)},
                                         {op.input(1), op.input(3), op.optional(5)});
  return {op.plus(product, op.optional(6))};
}

/// The reals of the input that is followed by its scale and zero point.
ValueId dequantized(Expansion& op, std::size_t first) {
  return op("DequantizeLinear", {op.input(first), op.input(first + 1), op.optional(first + 2)});
}

/// The result, by the scale at that input and the zero point after it. It has the type of `like`.
Results requantized(Expansion& op, ValueId reals, std::size_t scale, ValueId like) {
  ValueId zero = op.optional(scale + 1);
  if (zero == kNoValue) {
    zero = op("CastLike", {op.index(0), like});
  }
  return {op("QuantizeLinear", {reals, op.input(scale), zero})};
}

/// The standard operator that "com.microsoft.QLinearNAME" stands for.
std::string unquantized_type(const Expansion& op) {
  return op.edit.node.type.substr(std::string_view("com.microsoft.QLinear").size());
}

Results expand_qlinear_binary(Expansion& op) {
  const ValueId y = op(unquantized_type(op), {dequantized(op, 0), dequantized(op, 3)});
  return requantized(op, y, 6, op.input(0));
}

Results qlinear_unary(Expansion& op, Attributes attributes) {
  const ValueId y = op(unquantized_type(op), {dequantized(op, 0)}, std::move(attributes));
  return requantized(op, y, 3, op.input(0));
}

Results expand_qlinear_activation(Expansion& op) {
  return qlinear_unary(op, op.attributes({"alpha"}));
}

Results expand_qlinear_pool(Expansion& op) {
  op.allow("channels_last", int64_t{0});
  return qlinear_unary(op, op.attributes({"auto_pad", "ceil_mode", "count_include_pad",
                                          "kernel_shape", "pads", "strides"}));
}

Results expand_qlinear_softmax(Expansion& op) {
  const int64_t to_last_axis = op.integer("opset") < 13 ? 1 : 0;
  return qlinear_unary(op, {{"axis", op.integer("axis", -1)}, {"to_last_axis", to_last_axis}});
}

Results expand_qlinear_concat(Expansion& op) {
  std::vector<ValueId> parts;
  for (std::size_t first = 2; first < op.edit.node.inputs.size(); first += 3) {
    parts.push_back(dequantized(op, first));
  }
  return requantized(op, op.edit.before("Concat", parts, op.attributes({"axis"})), 0, op.input(2));
}

Results expand_qlinear_where(Expansion& op) {
  const ValueId y = op("Where", {op.input(0), dequantized(op, 1), dequantized(op, 4)});
  return requantized(op, y, 7, op.input(1));
}

/// The weights are transposed, with a scale and a zero point for each direction or each column.
/// ONNX Runtime also rounds the data and the hidden state to bytes, which only adds error.
Results expand_dynamic_quantize_lstm(Expansion& op) {
  const auto weight = [&](std::size_t index, std::size_t scale) {
    const auto by_row = [&](ValueId parameter) {
      return op("Reshape", {op.cast(parameter, DType::float32), op.list({0, -1, 1})});
    };
    const ValueId rows = op("Transpose", {op.input(index)}, {{"perm", Shape{0, 2, 1}}});
    const ValueId centred = op("Sub", {op.cast(rows, DType::float32), by_row(op.input(scale + 1))});
    return op("Mul", {centred, by_row(op.input(scale))});
  };
  return op.edit.before(3, "LSTM",
                        {op.input(0), weight(1, 8), weight(2, 10), op.optional(3), op.optional(4),
                         op.optional(5), op.optional(6), op.optional(7)},
                        op.attributes({"activation_alpha", "activation_beta", "activations", "clip",
                                       "direction", "hidden_size", "input_forget"}));
}

/// The bias is added to the integer sums. Without a scale for the result, that is not quantised.
Results expand_qgemm(Expansion& op) {
  const auto matrix = [&](std::size_t index, const char* transposed) {
    return op.integer(transposed, 0) != 0 ? op("Transpose", {op.input(index)}) : op.input(index);
  };
  const ValueId sums =
      op("MatMulInteger", {matrix(0, "transA"), matrix(3, "transB"), op.input(2), op.input(5)});
  const ValueId alpha = op.edit.scalar_like(op.input(1), "alpha", op.real("alpha", 1));
  const ValueId scale = op("Mul", {op("Mul", {op.input(1), op.input(4)}), alpha});
  ValueId y = op("Mul", {op.cast(sums, DType::float32), scale});
  if (const ValueId bias = op.optional(6); bias != kNoValue) {
    y = op("Add", {y, op("Mul", {op.cast(bias, DType::float32), scale})});
  }
  return op.optional(7) == kNoValue ? Results{y} : requantized(op, y, 7, op.input(0));
}

}  // namespace

ValueId scaled_product(Expansion& op, const std::vector<ValueId>& a,
                       const std::vector<ValueId>& b) {
  const ValueId sums = op("MatMulInteger", {a[0], b[0], a[2], b[2]});
  const ValueId scale = op("Mul", {op.widen(a[1]), op.widen(b[1])});
  return op.narrow(op("Mul", {op.cast(sums, DType::float32), scale}), b[1]);
}

std::vector<ExpansionRow> quantized_expansions() {
  return {
      {"com.microsoft.DequantizeLinear", expand_dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", expand_dynamic_quantize_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", expand_dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", expand_matmul_integer_to_float},
      {"com.microsoft.QGemm", expand_qgemm},
      {"com.microsoft.QLinearAdd", expand_qlinear_binary},
      {"com.microsoft.QLinearAveragePool", expand_qlinear_pool},
      {"com.microsoft.QLinearConcat", expand_qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", expand_qlinear_pool},
      {"com.microsoft.QLinearLeakyRelu", expand_qlinear_activation},
      {"com.microsoft.QLinearMul", expand_qlinear_binary},
      {"com.microsoft.QLinearSigmoid", expand_qlinear_activation},
      {"com.microsoft.QLinearSoftmax", expand_qlinear_softmax},
      {"com.microsoft.QLinearWhere", expand_qlinear_where},
      {"com.microsoft.QuantizeLinear", expand_quantize_linear},
  };
}

}  // namespace lamina::onnx
