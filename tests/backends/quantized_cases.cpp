// Quantised operators, over the whole range of their integers.

#include "backends/cases.h"
#include "backends/quantized_values.h"

namespace lamina::test {
namespace {

std::string given(TestModel& m, const Tensor& value) {
  return m.one_in(4) ? m.input(value) : m.constant(value);
}

/// An input that lies with its axes in any order.
std::string shuffled_input(TestModel& m, const Shape& shape, DType dtype) {
  const Shape order = m.permutation(std::ssize(shape));
  Shape stored(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    stored[order[axis]] = shape[axis];
  }
  const std::string input = m.input(random_integers(m, dtype, stored));
  return shape.size() < 2 ? input : m.node("Transpose", {input}, {{"perm", order}});
}

/// Weights that never saturate a 16-bit sum, that sometimes would, and that always would.
Tensor any_weights(TestModel& m, DType dtype, const Shape& shape) {
  const int64_t reach = m.pick({30, 36, 64, 68, 128, 128});
  const int64_t middle = dtype == DType::uint8 ? 128 : 0;
  std::vector<int64_t> values(element_count(shape));
  const bool extremes = m.one_in(5);
  for (int64_t& value : values) {
    const int64_t own =
        extremes || m.one_in(300) ? m.pick({-128, 127}) : m.between(-reach, reach - 1);
    value = middle + own;
  }
  Tensor weights(dtype, shape);
  store(values, weights);
  return weights;
}

/// Either a product that gives its sums or a QLinear one.
void add_product(TestModel& m, const std::string& name, const Shape& x_shape, const Shape& w_shape,
                 int64_t columns, const Attributes& attributes = {}, bool constant = false) {
  const auto weight = [&](const Tensor& value) {
    return constant ? m.constant(value) : given(m, value);
  };
  const DType x_type = any_byte(m);
  const DType w_type = any_byte(m);
  const Shape each = m.one_in(2) ? Shape{columns} : Shape{};
  const std::string x = shuffled_input(m, x_shape, x_type);
  const std::string w = weight(any_weights(m, w_type, w_shape));
  const auto x_zero = [&] { return given(m, random_integers(m, x_type, {})); };
  const auto w_zero = [&] { return weight(weight_zeros(m, w_type, each)); };
  if (!m.one_in(3)) {
    m.output(m.node(name + "Integer",
                    {x, w, m.one_in(4) ? "" : x_zero(), m.one_in(3) ? "" : w_zero()}, attributes));
    return;
  }
  Names inputs = {x,
                  given(m, m.uniform({}, 0.01F, 0.02F)),
                  x_zero(),
                  w,
                  given(m, m.uniform(each, 0.01F, 0.02F)),
                  w_zero(),
                  given(m, m.uniform({}, 0.1F, 1)),
                  given(m, random_integers(m, any_byte(m), {}))};
  if (name == "Conv" && !m.one_in(3)) {
    inputs.push_back(given(m, random_integers(m, DType::int32, {columns})));
  }
  m.output(m.node("QLinear" + name, inputs, attributes));
}

void byte_matmul(TestModel& m) {
  const int64_t depth = m.one_in(2) ? 4 * m.between(1, 20) : m.between(1, 150);
  const bool w_is_vector = m.one_in(8);
  const int64_t columns = w_is_vector ? 1 : m.between(1, 150);
  const Shape batch = m.sizes(m.between(0, 2), 1, 3);
  const auto leading = [&] {
    Shape own(batch.begin() + m.between(0, std::ssize(batch)), batch.end());
    for (int64_t& size : own) {
      size = m.one_in(3) ? 1 : size;
    }
    return own;
  };
  Shape x = leading();
  x.insert(x.end(), {m.between(1, 70), depth});
  Shape w = leading();
  w.insert(w.end(), {depth, columns});
  add_product(m, "MatMul", m.one_in(8) ? Shape{depth} : x, w_is_vector ? Shape{depth} : w, columns);
}

void add_byte_conv(TestModel& m, int64_t groups, int64_t inputs, int64_t outputs) {
  const int64_t rank = m.between(1, 3);
  const bool pointwise = m.one_in(5);
  const Shape kernel = m.sizes(rank, 1, pointwise ? 1 : 6 - rank);
  const Shape dilations = m.sizes(rank, 1, m.pick({1, 2}));
  Shape x = {m.between(1, 2), groups * inputs};
  Shape w = {groups * outputs, inputs};
  for (int64_t axis = 0; axis < rank; ++axis) {
    x.push_back((kernel[axis] - 1) * dilations[axis] + m.between(1, 24 / rank / rank + 2));
    w.push_back(kernel[axis]);
  }
  add_product(m, "Conv", x, w, groups * outputs,
              {{"group", groups},
               {"dilations", dilations},
               {"strides", m.sizes(rank, 1, m.pick({1, 3}))},
               {"pads", m.sizes(2 * rank, 0, pointwise ? 0 : 2)}});
}

void byte_conv(TestModel& m) {
  const int64_t groups = m.pick({1, 1, 2, 5});
  const int64_t inputs = m.one_in(2) ? m.pick({1, 3, 4, 8}) : m.between(1, 40 / groups);
  add_byte_conv(m, groups, inputs, m.between(1, 80 / groups));
}

void byte_depthwise(TestModel& m) {
  add_byte_conv(m, m.one_in(5) ? m.between(120, 150) : m.between(10, 50), 1, 1);
}

void byte_three_by_three(TestModel& m) {
  const int64_t inputs = m.between(32, 50);
  const int64_t outputs = m.between(32, 80);
  add_product(m, "Conv", {m.between(1, 2), inputs, m.between(11, 15), m.between(11, 15)},
              {outputs, inputs, 3, 3}, outputs, {{"pads", m.sizes(4, 0, 2)}}, true);
}

void add_conversion(TestModel& m, bool quantizes) {
  Shape shape = m.sizes(m.between(0, 3), 1, 5);
  shape.insert(shape.begin() + m.between(0, std::ssize(shape)), m.between(1, 200));
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  const int64_t block = m.one_in(3) ? m.between(1, 40) : 0;
  Shape each = m.one_in(2) ? Shape{shape[axis]} : Shape{};
  if (block > 0) {
    each = shape;
    each[axis] = divide_up(shape[axis], block);
  }
  const DType dtype = m.pick({DType::uint8, DType::int8, DType::uint16, DType::int16,
                              quantizes ? DType::uint8 : DType::int32});
  const float step = size_of(dtype) == 1 ? 0.005F : 0.00002F;
  const std::string x = quantizes ? m.input_in_any_layout(shape) : shuffled_input(m, shape, dtype);
  const std::string scale = given(m, m.uniform(each, step, 2 * step));
  const std::string zero = m.one_in(4) ? "" : given(m, random_integers(m, dtype, each));
  m.output(m.node(quantizes ? "QuantizeLinear" : "DequantizeLinear", {x, scale, zero},
                  {{"axis", axis}, {"block_size", block}}));
}

void dynamic_quantize(TestModel& m) {
  Shape shape = m.sizes(m.between(0, 3), 1, 6);
  shape.push_back(m.between(1, 300));
  const std::string x = m.one_in(3) ? m.input(m.uniform(shape, m.pick({-3.F, 1.F}), 1))
                                    : m.input_in_any_layout(shape);
  const Names results = m.nodes("DynamicQuantizeLinear", {x}, 3);
  const int64_t unused = m.between(0, 5);
  for (int64_t index = 0; index < 3; ++index) {
    if (index != unused) {
      m.output(results[index]);
    }
  }
}

/// As ONNX Runtime's dynamic quantisation spells a layer.
void dynamic_layer(TestModel& m) {
  const bool convolves = m.one_in(2);
  const int64_t depth = m.between(1, 40);
  const int64_t columns = m.between(1, 90);
  const Shape x = convolves ? Shape{2, depth, 5, 7} : Shape{2, m.between(1, 40), depth};
  const Shape w = convolves ? Shape{columns, depth, 3, 2} : Shape{depth, columns};
  const Shape each = !convolves && m.one_in(2) ? Shape{columns} : Shape{};
  const Names q = m.nodes("DynamicQuantizeLinear", {m.input_in_any_layout(x)}, 3);
  const DType dtype = any_byte(m);
  const std::string sums = m.node(
      convolves ? "ConvInteger" : "MatMulInteger",
      {q[0], given(m, any_weights(m, dtype, w)), q[2], given(m, weight_zeros(m, dtype, each))});
  const std::string scales = m.node("Mul", {q[1], given(m, m.uniform(each, 0.001F, 0.002F))});
  m.output(add_random_epilogue(
      m, m.node("Mul", {m.node("Cast", {sums}, {{"to", int64_t{1}}}), scales})));
}

/// A residual block between QuantizeLinear and DequantizeLinear. Its scales are powers of two, so
/// that the reference's floats are exact and it rounds as integers do.
void quantized_block(TestModel& m) {
  const int64_t channels = m.between(1, 40);
  const Shape shape = {m.between(1, 2), channels, m.between(3, 9), m.between(3, 9)};
  const Quantizer first(m, 0x1p-7F);
  const std::string x = first.round_trip(m, m.input_in_any_layout(shape));
  const int64_t groups = m.one_in(3) ? channels : 1;
  const Shape each = m.one_in(2) ? Shape{channels} : Shape{};
  const std::string w =
      dequantized_weight(m, {channels, channels / groups, 3, 3}, each, 0, 0x1p-9F);
  std::string y =
      m.node("Conv", {x, w, dequantized_bias(m, channels, m.pick({0x1p-16F, 0x1p-12F}))},
             {{"pads", Shape(4, 1)}, {"group", groups}});
  if (m.one_in(3)) {
    y = m.node("Add", {y, x});
  }
  if (m.one_in(2)) {
    y = m.one_in(2) ? m.node(m.pick({"Relu", "Abs"}), {y})
                    : m.node("Clip", {y, m.scalar(-0.3F), m.scalar(0.8F)});
  }
  y = m.node(m.pick({"Add", "Mul"}), {Quantizer(m, 0x1p-6F).round_trip(m, y), x});
  const Quantizer last(m, 0x1p-5F);
  y = m.node("MaxPool", {last.round_trip(m, y)},
             {{"kernel_shape", m.sizes(2, 2, 3)},
              {"strides", m.sizes(2, 1, 2)},
              {"pads", m.sizes(4, 0, 1)},
              {"ceil_mode", m.between(0, 1)}});
  m.output(last.quantize(m, y));
}

void quantized_linear_layer(TestModel& m) {
  const int64_t depth = m.between(1, 70);
  const int64_t columns = m.between(1, 90);
  const Shape each = m.one_in(2) ? Shape{columns} : Shape{};
  const std::string x =
      Quantizer(m, 0x1p-7F).round_trip(m, m.input(Shape{m.between(1, 70), depth}));
  const auto transposed = [&] { return dequantized_weight(m, {columns, depth}, each, 0, 0x1p-9F); };
  std::string y;
  switch (m.between(0, 3)) {
    case 0:
      y = m.node("Gemm",
                 {x, transposed(), dequantized_bias(m, columns, m.pick({0x1p-16F, 0x1p-9F}))},
                 {{"transB", int64_t{1}}});
      break;
    case 1:
      y = m.node("MatMul", {x, m.node("Transpose", {transposed()})});
      break;
    case 2:
      y = m.node("MatMul", {x, dequantized_weight(m, {depth, columns}, each, -1, 0x1p-9F)});
      break;
    default:
      y = m.node("MatMul",
                 {x, Quantizer(m, 0x1p-7F).round_trip(m, m.input(Shape{2, depth, columns}))});
  }
  m.output(m.one_in(2) ? Quantizer(m, 0x1p-6F).quantize(m, y) : add_random_epilogue(m, y));
}

}  // namespace

std::vector<Case> quantized_cases() {
  return {
      {"byte_matmul", byte_matmul, "quantized_matmul"},
      {"byte_conv", byte_conv, "quantized_conv"},
      {"byte_depthwise", byte_depthwise, "quantized_depthwise"},
      // A processor with VNNI takes the direct kernel, so neither can be demanded.
      {"byte_three_by_three", byte_three_by_three, "view", 4},
      {"quantize", [](TestModel& m) { add_conversion(m, true); }, "quantize"},
      {"dequantize", [](TestModel& m) { add_conversion(m, false); }, "dequantize"},
      {"dynamic_quantize", dynamic_quantize, "dynamic_quantize"},
      {"dynamic_layer", dynamic_layer, "quantized_matmul"},
      {"quantized_block", quantized_block, "quantized_elementwise", 1, true},
      {"quantized_linear_layer", quantized_linear_layer, "quantized_matmul"},
  };
}

}  // namespace lamina::test
