// Activations, and the products and convolutions that ONNX Runtime has fused with their neighbours.
#include <algorithm>
#include <array>
#include <numeric>

#include "onnx/expansion.h"
#include "ops/checks.h"

namespace lamina::onnx {
namespace {

Results expand_shrink(Expansion& op) {
  // Integers are compared with the fractional threshold itself, and unsigned ones with its
  // negative.
  const ValueId exact = op.edit.from_shapes("exact", {op.input(0)}, [](const Arguments& inputs) {
    return counting(is_floating(inputs[0].dtype) ? inputs[0].dtype : DType::float64, {});
  });
  const auto number = [&](float value) {
    return op("CastLike", {op.edit.constant("number", make_tensor<float>({}, {value})), exact});
  };
  const ValueId x = op("CastLike", {op.input(0), exact});
  const float limit = op.real("lambd", 0.5F);
  const ValueId bias = number(op.real("bias", 0));
  const ValueId above =
      op("Where", {op("Greater", {x, number(limit)}), op("Sub", {x, bias}), number(0)});
  const ValueId y = op("Where", {op("Less", {x, number(-limit)}), op("Add", {x, bias}), above});
  return {op("CastLike", {y, op.input(0)})};
}

Results expand_swiglu(Expansion& op) {
  return {op("Mul", {op("Swish", {op.input(0)}, op.attributes({"alpha"})), op.input(1)})};
}

Results expand_geglu(Expansion& op) {
  const ValueId gate = op("Gelu", {op.widen(op.input(0))}, op.attributes({"approximate"}));
  return {op.narrow(op("Mul", {gate, op.widen(op.input(1))}), op.input(0))};
}

/// Old converters from Core ML and Caffe start a network with it.
Results expand_image_scaler(Expansion& op) {
  const ValueId x = op.input(0);
  const ValueId scaled = op("Mul", {x, op.edit.scalar_like(x, "scale", op.real("scale", 1))});
  const std::vector<float> bias = op.attribute("bias", std::vector<float>{0});
  const ValueId shifts = op.edit.constant("bias", make_tensor({std::ssize(bias), 1, 1}, bias));
  return {op("Add", {scaled, op.narrow(shifts, x)})};
}

Results expand_gelu(Expansion& op) {
  return {op("Gelu", {op.input(0)})};
}

Results expand_bias_gelu(Expansion& op) {
  return {op("Gelu", {op("Add", {op.input(0), op.input(1)})})};
}

Results expand_fast_gelu(Expansion& op) {
  return {op("Gelu", {op.plus(op.input(0), op.optional(1))}, {{"approximate", "tanh"}})};
}

Results expand_quick_gelu(Expansion& op) {
  return {op("Swish", {op.input(0)}, {{"alpha", op.real("alpha", 1.702F)}})};
}

Results expand_fused_matmul(Expansion& op) {
  const ValueId a = matrix_operand(op.edit, op.input(0), op.integer("transA", 0) != 0,
                                   op.integer("transBatchA", 0) != 0);
  const ValueId b = matrix_operand(op.edit, op.input(1), op.integer("transB", 0) != 0,
                                   op.integer("transBatchB", 0) != 0);
  const ValueId product = op("MatMul", {a, b});
  const float alpha = op.real("alpha", 1);
  return {alpha == 1 ? product : op("Mul", {product, op.edit.scalar_like(b, "alpha", alpha)})};
}

struct FusedActivation {
  std::string_view type;
  /// In the order that FusedConv lists their values.
  std::vector<std::string> parameters;
};

std::vector<std::string> parameters_of(const std::string& activation) {
  const auto known = std::to_array<FusedActivation>({
      {"Clip", {"min", "max"}},
      {"Elu", {"alpha"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"HardSwish", {}},
      {"LeakyRelu", {"alpha"}},
      {"Relu", {}},
      {"Selu", {"alpha", "gamma"}},
      {"Sigmoid", {}},
      {"Softplus", {}},
      {"Softsign", {}},
      {"Tanh", {}},
      {"ThresholdedRelu", {"alpha"}},
  });
  const auto found = std::ranges::find(known, activation, &FusedActivation::type);
  if (found == known.end()) {
    fail<Unsupported>("the activation \"{}\"", activation);
  }
  return found->parameters;
}

ValueId activate(Expansion& op, ValueId x, const std::string& type, const Attributes& parameters) {
  if (type != "Clip") {
    return op(type, {x}, parameters);
  }
  const auto bound = [&](const char* name) {
    return op.edit.scalar_like(x, name, parameters.get<float>(name));
  };
  return op("Clip", {x, bound("min"), bound("max")});
}

Results expand_fused_gemm(Expansion& op) {
  const ValueId y = op("Gemm", {op.input(0), op.input(1), op.optional(2)},
                       op.attributes({"alpha", "beta", "transA", "transB"}));
  const std::string activation = op.attribute("activation", std::string());
  if (activation.empty()) {
    return {y};
  }
  Attributes parameters;
  for (const std::string& name : parameters_of(activation)) {
    if (op.edit.node.attributes.has("activation_" + name)) {
      parameters.set(name, op.real("activation_" + name, 0));
    }
  }
  return {activate(op, y, activation, parameters)};
}

Results expand_fused_conv(Expansion& op) {
  const ValueId convolved =
      op("Conv", {op.input(0), op.input(1), op.optional(2)},
         op.attributes({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  const ValueId y = op.plus(convolved, op.optional(3));
  const std::string activation = op.attribute("activation", std::string());
  if (activation.empty()) {
    return {y};
  }
  const std::vector<std::string> names = parameters_of(activation);
  const std::vector<float> values = op.attribute("activation_params", std::vector<float>());
  if (values.size() != names.size()) {
    fail<Unsupported>("{} activation_params for {}", values.size(), activation);
  }
  Attributes parameters;
  for (std::size_t index = 0; index < names.size(); ++index) {
    parameters.set(names[index], values[index]);
  }
  return {activate(op, y, activation, parameters)};
}

}  // namespace

ValueId matrix_operand(Rewrite& edit, ValueId operand, bool transposed, bool batch) {
  if (!transposed && !batch) {
    return operand;
  }
  const ValueId order = edit.from_shapes("order", {operand}, [=](const Arguments& inputs) {
    Shape axes(inputs[0].rank());
    std::iota(axes.begin(), axes.end(), 0);
    if (batch) {
      expect_least_rank(inputs[0], 3);
      std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
    }
    if (transposed && axes.size() >= 2) {
      std::reverse(axes.end() - 2, axes.end());
    }
    return to_list(axes);
  });
  return edit.permute(operand, order);
}

std::vector<ExpansionRow> fused_expansions() {
  return {
      {"GeGLU", expand_geglu},
      {"ImageScaler", expand_image_scaler},
      {"Shrink", expand_shrink},
      {"SwiGLU", expand_swiglu},
      {"com.microsoft.BiasGelu", expand_bias_gelu},
      {"com.microsoft.FastGelu", expand_fast_gelu},
      {"com.microsoft.FusedConv", expand_fused_conv},
      {"com.microsoft.FusedGemm", expand_fused_gemm},
      {"com.microsoft.FusedMatMul", expand_fused_matmul},
      {"com.microsoft.Gelu", expand_gelu},
      {"com.microsoft.QuickGelu", expand_quick_gelu},
  };
}

}  // namespace lamina::onnx
