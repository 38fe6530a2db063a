#include "ops/quantized.h"

#include <algorithm>
#include <array>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/numbers.h"
#include "ops/quantized_product.h"

namespace lamina {
namespace {

DType optional_type_attribute(const Node& node, std::string_view name) {
  // ONNX's element types from 17 on.
  constexpr int64_t kFirstNarrow = 17;
  constexpr auto kNarrow = std::to_array<std::string_view>(
      {"float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4",
       "float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"});
  const int64_t code = within(name, node.attributes.get<int64_t>(name, 0), 0,
                              kFirstNarrow + std::ssize(kNarrow) - 1);
  if (code >= kFirstNarrow) {
    fail<Unsupported>("its {} is {}, a type that Lamina does not have", name,
                      kNarrow[code - kFirstNarrow]);
  }
  if (code != 0 && size_of(static_cast<DType>(code)) == 0) {
    fail<InvalidModel>("its {} is {}, which is not a type of real numbers", name, code);
  }
  return static_cast<DType>(code);
}

bool is_byte_or_word(DType dtype) {
  return is_byte(dtype) || dtype == DType::uint16 || dtype == DType::int16;
}

/// Integers are left as they are.
std::vector<double> at_precision(std::vector<double> values, DType dtype) {
  if (!is_floating(dtype)) {
    return values;
  }
  const Tensor rounded(dtype, {std::ssize(values)});
  store(values, rounded);
  return to_doubles(rounded);
}

/// The scale or zero point of each element of the data.
std::vector<double> for_each_element(const LinearConversion& op, const Arguments& inputs,
                                     size_t parameter) {
  std::vector<double> values(inputs[0].size());
  if (!inputs.has(parameter)) {
    return values;
  }
  const auto [strides, blocked_axis] = op.spread(inputs);
  const std::vector<double> given = to_doubles(inputs[parameter].value);
  Shape index(inputs[0].rank());
  for (double& value : values) {
    int64_t offset = 0;
    for (int64_t axis = 0; axis < std::ssize(index); ++axis) {
      offset += (axis == blocked_axis ? index[axis] / op.block_size : index[axis]) * strides[axis];
    }
    value = given[offset];
    next_index(index, inputs[0].shape);
  }
  return values;
}

}  // namespace

int64_t saturate_quotient(double quotient, int64_t zero, DType dtype) {
  const Integers range(dtype);
  const double value = std::nearbyint(quotient) + static_cast<double>(zero);
  if (std::isnan(value)) {
    return range.lowest();
  }
  return static_cast<int64_t>(
      std::clamp(value, static_cast<double>(range.lowest()), static_cast<double>(range.highest())));
}

LinearConversion::LinearConversion(const Node& node)
    : axis(node.attributes.get<int64_t>("axis", 1)),
      block_size(
          within("block_size", node.attributes.get<int64_t>("block_size", 0), 0, kMaxElements)),
      output_dtype(optional_type_attribute(node, "output_dtype")) {}

LinearConversion::Spread LinearConversion::spread(const Arguments& inputs) const {
  const Fact& data = inputs[0];
  const Fact& scale = inputs[1];
  if (inputs.has(2) && inputs[2].shape != scale.shape &&
      (inputs[2].size() != 1 || scale.size() != 1)) {
    fail<InvalidInput>("the scale {} and the zero point {} differ in shape", scale.label(),
                       inputs[2].label());
  }
  if (scale.size() == 1 && scale.rank() <= 1) {
    return {Strides(data.rank())};
  }
  const int64_t along = resolve_axis(axis, data);
  if (block_size == 0) {
    if (scale.rank() != 1 || scale.shape[0] != data.shape[along]) {
      fail<InvalidInput>("the scale {} must have one value, or one for each along axis {} of {}",
                         scale.label(), along, data.label());
    }
    Strides strides(data.rank());
    strides[along] = 1;
    return {std::move(strides)};
  }
  Shape blocks = data.shape;
  blocks[along] = divide_up(blocks[along], block_size);
  if (scale.shape != blocks) {
    fail<InvalidInput>("blocks of {} along axis {} of {} need a scale of {}, not {}", block_size,
                       along, data.label(), to_string(blocks), scale.label());
  }
  return {dense_strides(blocks), along};
}

double LinearConversion::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return 2 * static_cast<double>(inputs[0].size());
}

QuantizeLinear::QuantizeLinear(const Node& node)
    : LinearConversion(node), precision(optional_type_attribute(node, "precision")) {}

std::vector<TensorType> QuantizeLinear::infer(const Arguments& inputs) const {
  for (const Fact* real : {&inputs[0], &inputs[1]}) {
    if (real->dtype != DType::int32) {
      expect_floating(*real);
    }
  }
  DType dtype = output_dtype;
  if (dtype == DType::undefined) {
    dtype = inputs.has(2) ? inputs[2].dtype : DType::uint8;
  }
  if (!is_byte_or_word(dtype)) {
    fail<InvalidModel>("it quantises to integers of 8 or 16 bits, not to {}", name_of(dtype));
  }
  if (inputs.has(2)) {
    expect_type(inputs[2], dtype);
  }
  spread(inputs);
  return one_output(dtype, inputs[0].shape);
}

void QuantizeLinear::run(const Arguments& inputs, const Arguments& outputs) const {
  const DType division = precision != DType::undefined ? precision : inputs[1].dtype;
  std::vector<double> quotients = at_precision(to_doubles(inputs[0].value), division);
  const std::vector<double> scales = at_precision(for_each_element(*this, inputs, 1), division);
  const std::vector<double> zeros = for_each_element(*this, inputs, 2);
  for (size_t i = 0; i < quotients.size(); ++i) {
    quotients[i] /= scales[i];
  }
  quotients = at_precision(std::move(quotients), division);
  std::vector<int64_t> y(quotients.size());
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = saturate_quotient(quotients[i], static_cast<int64_t>(zeros[i]), outputs[0].dtype);
  }
  store(y, outputs[0].value);
}

std::vector<TensorType> DequantizeLinear::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  if (!is_byte_or_word(x.dtype) && x.dtype != DType::int32) {
    fail<InvalidModel>("{} is {}, but must hold integers of 8 or 16 bits, or int32", x.label(),
                       name_of(x.dtype));
  }
  expect_floating(inputs[1]);
  if (inputs.has(2)) {
    expect_same_type(x, inputs[2]);
  }
  const DType dtype = output_dtype != DType::undefined ? output_dtype : inputs[1].dtype;
  if (!is_floating(dtype)) {
    fail<InvalidModel>("its output_dtype is {}, not a floating-point type", name_of(dtype));
  }
  spread(inputs);
  return one_output(dtype, x.shape);
}

void DequantizeLinear::run(const Arguments& inputs, const Arguments& outputs) const {
  std::vector<double> y = to_doubles(inputs[0].value);
  const std::vector<double> scales = for_each_element(*this, inputs, 1);
  const std::vector<double> zeros = for_each_element(*this, inputs, 2);
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = (y[i] - zeros[i]) * scales[i];
  }
  store(y, outputs[0].value);
}

Quantization DynamicQuantizeLinear::choose(float low, float high) {
  const float scale = high == low ? 1 : (high - low) / 255;
  return {DType::uint8, scale, static_cast<int>(saturate_quotient(-low / scale, 0, DType::uint8))};
}

std::vector<TensorType> DynamicQuantizeLinear::infer(const Arguments& inputs) const {
  expect_type(inputs[0], DType::float32);
  return {{DType::uint8, inputs[0].shape}, {DType::float32, {}}, {DType::uint8, {}}};
}

void DynamicQuantizeLinear::run(const Arguments& inputs, const Arguments& outputs) const {
  const std::span<const float> x(inputs[0].value.data<float>(), inputs[0].size());
  double low = 0;
  double high = 0;
  for (const float value : x) {
    low = Reals::minimum(low, value);
    high = Reals::maximum(high, value);
  }
  const auto [dtype, scale, zero] = choose(static_cast<float>(low), static_cast<float>(high));
  for (size_t i = 0; outputs.has(0) && i < x.size(); ++i) {
    outputs[0].value.data<uint8_t>()[i] = saturate_quotient(x[i] / scale, zero, dtype);
  }
  if (outputs.has(1)) {
    *outputs[1].value.data<float>() = scale;
  }
  if (outputs.has(2)) {
    *outputs[2].value.data<uint8_t>() = zero;
  }
}

std::vector<TensorType> QuantizedChain::infer(const Arguments& inputs) const {
  for (size_t index = 1; index < inputs.size(); ++index) {
    if (inputs[index].shape != inputs[0].shape) {
      fail<InvalidInput>("{} and {} differ in shape", inputs[0].label(), inputs[index].label());
    }
  }
  return one_output(result.dtype, inputs[0].shape);
}

void QuantizedChain::run(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
  throw Error("internal error: the reference runs no fused node");
}

Family quantized_operators() {
  return {
      {"ConvInteger", 2, 4, 1, factory<QuantizedProduct>},
      {"DequantizeLinear", 2, 3, 1, factory<DequantizeLinear>},
      {"DynamicQuantizeLinear", 1, 1, 3, factory<DynamicQuantizeLinear>},
      {"MatMulInteger", 2, 4, 1, factory<QuantizedProduct>},
      {"QLinearConv", 8, 9, 1, factory<QuantizedProduct>},
      {"QLinearMatMul", 8, 8, 1, factory<QuantizedProduct>},
      {"QuantizeLinear", 2, 3, 1, factory<QuantizeLinear>},
  };
}

}  // namespace lamina
