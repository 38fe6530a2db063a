#include "ops/quantized_product.h"

#include <array>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized.h"

namespace lamina {

QuantizedProduct::QuantizedProduct(std::shared_ptr<const Operator> real)
    : plain_(std::move(real)), conv_(dynamic_cast<const Conv*>(plain_.get())) {
  const auto* gemm = dynamic_cast<const Gemm*>(plain_.get());
  transposes_w_ = gemm != nullptr && gemm->transpose_b;
}

QuantizedProduct::QuantizedProduct(const Node& node)
    : QuantizedProduct(node.type.ends_with("Conv") || node.type.starts_with("Conv")
                           ? factory<Conv>(node)
                           : factory<MatMul>(node)) {
  in_qlinear_order_ = node.type.starts_with("QLinear");
  result = in_qlinear_order_ ? DType::undefined : DType::int32;
  may_wrap_ = true;
}

size_t QuantizedProduct::place(Role role) const {
  constexpr std::array<size_t, kRoles> kQLinear = {0, 3, 2, 5, 1, 4, 8, 6, 7};
  return in_qlinear_order_ ? kQLinear[role] : role;
}

int64_t QuantizedProduct::column_axis(int64_t w_rank) const {
  if (conv_ != nullptr || transposes_w_) {
    return 0;
  }
  return w_rank > 1 ? w_rank - 1 : -1;
}

int64_t QuantizedProduct::columns(const Fact& weight) const {
  const int64_t axis = column_axis(weight.rank());
  return axis < 0 ? 1 : weight.shape[axis];
}

int64_t QuantizedProduct::depth(const Fact& weight) const {
  const int64_t axis = column_axis(weight.rank());
  return axis == 0 ? element_count(Sizes(weight.shape).subspan(1))
                   : weight.shape[std::max<int64_t>(axis - 1, 0)];
}

Shape QuantizedProduct::aligned(const Fact& parameter, const Arguments& inputs,
                                Role operand) const {
  if (parameter.size() == 1) {
    return {};
  }
  const Fact& data = inputs[place(operand)];
  const int64_t row_axis = conv_ != nullptr ? -1 : data.rank() - 2;
  const int64_t axis = operand == w ? column_axis(data.rank()) : row_axis;
  if (axis >= 0 && parameter.rank() == 1 && parameter.shape[0] == data.shape[axis]) {
    Shape shape(data.rank() - axis, 1);
    shape[0] = data.shape[axis];
    return shape;
  }
  if (conv_ == nullptr && !transposes_w_ && parameter.rank() > 1 &&
      broadcasts_into(parameter.shape, data.shape) &&
      parameter.shape[parameter.rank() - (operand == w ? 2 : 1)] == 1) {
    return parameter.shape;
  }
  if (axis < 0) {
    fail<InvalidInput>("{} must have one value for all of {}", parameter.label(), data.label());
  }
  fail<InvalidInput>("{} must have one value, or one for each along axis {} of {}",
                     parameter.label(), axis, data.label());
}

std::vector<TensorType> QuantizedProduct::infer(const Arguments& inputs) const {
  const auto has = [&](Role role) { return inputs.has(place(role)); };
  const auto input = [&](Role role) -> const Fact& { return inputs[place(role)]; };
  const auto expect_bytes = [](const Fact& fact) {
    if (!is_byte(fact.dtype)) {
      fail<InvalidModel>("{} is {}, but must be int8 or uint8", fact.label(), name_of(fact.dtype));
    }
  };
  const Fact left{DType::float64, input(x).shape, {}, input(x).name};
  const Fact right{DType::float64, input(w).shape, {}, input(w).name};
  std::vector<TensorType> types = plain_->infer(Arguments(std::array{&left, &right}));
  for (const auto& [operand, zero, scale] :
       {std::array{x, x_zero, x_scale}, std::array{w, w_zero, w_scale}}) {
    expect_bytes(input(operand));
    if (has(zero)) {
      expect_same_type(input(operand), input(zero));
      aligned(input(zero), inputs, operand);
    }
    if (has(scale)) {
      expect_floating(input(scale));
      aligned(input(scale), inputs, operand);
    }
  }
  if (has(bias)) {
    if (in_qlinear_order_ || input(bias).dtype != DType::float32) {
      expect_type(input(bias), DType::int32);
    }
    if (input(bias).rank() != 1 || input(bias).shape[0] != columns(right)) {
      fail<InvalidInput>("the bias {} must have one value for each of {} output channels",
                         input(bias).label(), columns(right));
    }
  }
  if (has(y_scale)) {
    expect_floating(input(y_scale));
    expect_one_element(input(y_scale));
  }
  if (has(y_zero)) {
    expect_bytes(input(y_zero));
    expect_one_element(input(y_zero));
  }
  if (!may_wrap_ && depth(right) > kSafeDepth) {
    fail<InvalidInput>("the sums over {} may not fit 32 bits", right.label());
  }
  types[0].dtype = result != DType::undefined ? result : input(y_zero).dtype;
  return types;
}

Fact QuantizedProduct::centred(const Arguments& inputs, Role operand, Role zero) const {
  const Fact& data = inputs[place(operand)];
  std::vector<double> values = to_doubles(data.value);
  if (inputs.has(place(zero)) && !values.empty()) {
    const Fact& given = inputs[place(zero)];
    const std::vector<double> zeros =
        to_doubles(stretched(reshaped(given.value, aligned(given, inputs, operand)), data.shape));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] -= zeros[i];
    }
  }
  return {DType::float64, data.shape, make_tensor(data.shape, values), data.name};
}

/// A scale, bias or zero point for each element of a result of that shape.
std::vector<double> QuantizedProduct::over_result(const Arguments& inputs, Role role, Shape shape,
                                                  double otherwise) const {
  if (!inputs.has(place(role)) || inputs[place(role)].size() == 1) {
    const bool given = inputs.has(place(role));
    std::vector<double> same(element_count(shape),
                             given ? to_doubles(inputs[place(role)].value)[0] : otherwise);
    return same;
  }
  const Fact& parameter = inputs[place(role)];
  Shape own = aligned(parameter, inputs, role == x_scale ? x : w);
  if (role != x_scale && (conv_ != nullptr || transposes_w_)) {
    own.pop_back();
  }
  // The result lacks the axis of an operand that is a vector.
  if (inputs[place(w)].rank() == 1) {
    shape.push_back(1);
  }
  if (inputs[place(x)].rank() == 1) {
    shape.insert(shape.end() - 1, 1);
  }
  return to_doubles(stretched(reshaped(parameter.value, std::move(own)), shape));
}

void QuantizedProduct::run(const Arguments& inputs, const Arguments& outputs) const {
  const Fact& output = outputs[0];
  const Fact left = centred(inputs, x, x_zero);
  const Fact right = centred(inputs, w, w_zero);
  const Fact exact{DType::float64, output.shape, Tensor(DType::float64, output.shape)};
  plain_->run(Arguments(std::array{&left, &right}), Arguments(std::array{&exact}));
  const std::vector<int64_t> sums = to_integers(exact.value);
  if (output.dtype == DType::int32) {
    store(sums, output.value);
    return;
  }
  const std::vector<double> x_scales = over_result(inputs, x_scale, output.shape, 1);
  const std::vector<double> w_scales = over_result(inputs, w_scale, output.shape, 1);
  const std::vector<double> biases = over_result(inputs, bias, output.shape, 0);
  const auto divisor = static_cast<float>(over_result(inputs, y_scale, {}, 1)[0]);
  const auto zero = static_cast<int64_t>(over_result(inputs, y_zero, {}, 0)[0]);
  const bool joins_sum = !inputs.has(place(bias)) || inputs[place(bias)].dtype == DType::int32;
  std::vector<double> y(sums.size());
  for (size_t i = 0; i < y.size(); ++i) {
    const auto sum =
        static_cast<int32_t>(sums[i] + (joins_sum ? static_cast<int64_t>(biases[i]) : 0));
    const float factor = static_cast<float>(x_scales[i] * w_scales[i]) / divisor;
    const float shift = joins_sum ? 0 : static_cast<float>(biases[i]) / divisor;
    const float real = static_cast<float>(sum) * factor + shift;
    y[i] = is_byte(output.dtype) ? static_cast<double>(saturate_quotient(real, zero, output.dtype))
                                 : real;
  }
  store(y, output.value);
}

double QuantizedProduct::flops(const Arguments& inputs, const Arguments& outputs) const {
  return 2 * static_cast<double>(outputs[0].size()) * static_cast<double>(depth(inputs[place(w)]));
}

}  // namespace lamina
