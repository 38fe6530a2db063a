#include "fusion/matrix.h"

#include <algorithm>

#include "base/elements.h"

namespace lamina::test {
namespace {

using Writer = MatrixWriter;
using Name = const std::string&;

constexpr int64_t kMatrixChannels = 16;

std::string plus(Writer& w, Name a, Name b) {
  return w.either_way(w.choose(2) == 0 ? "Add" : "Sum", a, b);
}

std::string times(Writer& w, Name v, float factor) {
  return w.either_way("Mul", v, w.number(factor));
}

std::string write_leaky_relu(Writer& w, Name v) {
  switch (w.choose(4)) {
    case 0:
      return w.node("LeakyRelu", {v}, {{"alpha", 0.1F}});
    case 1:
      return w.node("PRelu", {v, w.number(0.1F)});
    case 2:
      return w.node("Max", {v, times(w, v, 0.1F)});
    default:
      const std::string positive = w.node("Greater", {v, w.number(0)});
      return w.node("Where", {positive, v, times(w, v, 0.1F)});
  }
}

std::string write_clip(Writer& w, Name v) {
  const std::string low = w.number(-1);
  const std::string high = w.number(1);
  return w.choose(2) == 0 ? w.node("Clip", {v, low, high})
                          : w.node("Min", {w.either_way("Max", v, low), high});
}

std::string write_prelu(Writer& w, Name v) {
  Shape shape(w.rank, 1);
  shape[1] = kMatrixChannels;
  shape.erase(shape.begin(), shape.begin() + w.choose(2));
  return w.node("PRelu", {v, w.constant(TestModel().uniform(shape))});
}

std::string write_swish(Writer& w, Name v) {
  return w.choose(2) == 0 ? w.node("Swish", {v}) : w.either_way("Mul", v, w.node("Sigmoid", {v}));
}

std::string write_mish(Writer& w, Name v) {
  return w.choose(2) == 0 ? w.node("Mish", {v})
                          : w.either_way("Mul", v, w.node("Tanh", {w.node("Softplus", {v})}));
}

std::string write_bnll(Writer& w, Name v) {
  if (w.choose(2) == 0) {
    return w.node("Softplus", {v});
  }
  const std::string decay = w.node("Exp", {w.node("Neg", {w.node("Abs", {v})})});
  const std::string bend = w.node("Log", {w.node("Add", {w.number(1), decay})});
  return w.either_way("Add", w.node("Relu", {v}), bend);
}

std::string write_power(Writer& w, Name v) {
  const std::string scaled = times(w, v, 0.5F);
  const std::string base = w.either_way("Add", scaled, w.number(0.3F));
  const int way = w.choose(3);
  if (way == 0) {
    return w.node("Mul", {base, base});
  }
  return w.node("Pow", {base, way == 1 ? w.number(2) : w.constant(make_tensor<int64_t>({}, {2}))});
}

std::string write_exp(Writer& w, Name v) {
  const std::string scaled = times(w, v, 0.3F);
  return w.node("Exp", {w.either_way("Add", scaled, w.number(0.6F))});
}

constexpr Activation kActivations[] = {
    {"leaky_relu", write_leaky_relu},
    {"relu6", write_clip},
    {"prelu", write_prelu},
    {"tanh", [](Writer& w, Name v) { return w.node("Tanh", {v}); }},
    {"sigmoid", [](Writer& w, Name v) { return w.node("Sigmoid", {v}); }},
    {"elu", [](Writer& w, Name v) { return w.node("Elu", {v}); }},
    {"abs", [](Writer& w, Name v) { return w.node("Abs", {v}); }},
    {"swish", write_swish},
    {"mish", write_mish},
    {"bnll", write_bnll},
    {"power", write_power},
    {"exp", write_exp},
};

std::string write_weighted_sum(Writer& w, Name u, Name x) {
  const std::string first = times(w, u, 0.3F);
  return plus(w, first, times(w, x, 0.5F));
}

constexpr Combination kCombinations[] = {
    {"sum", plus},
    {"weighted_sum", write_weighted_sum},
    {"product", [](Writer& w, Name u, Name x) { return w.either_way("Mul", u, x); }},
    {"quotient", [](Writer& w, Name u, Name x) { return w.node("Div", {u, x}); }},
    {"inverse_quotient", [](Writer& w, Name u, Name x) { return w.node("Div", {x, u}); }, true},
    {"max", [](Writer& w, Name u, Name x) { return w.either_way("Max", u, x); }, false, true},
    {"min", [](Writer& w, Name u, Name x) { return w.either_way("Min", u, x); }, false, true},
};

Names present(Name input, Name weight, Name bias) {
  return bias.empty() ? Names{input, weight} : Names{input, weight, bias};
}

template <int64_t kGroups = 1, int64_t kPad = 1>
std::string write_conv(Writer& w, Name input, Name weight, Name bias) {
  return w.node("Conv", present(input, weight, bias),
                {{"pads", Shape(2 * (w.rank - 2), kPad)}, {"group", kGroups}});
}

template <int64_t kStride>
std::string write_transposed(Writer& w, Name input, Name weight, Name bias) {
  return w.node("ConvTranspose", present(input, weight, bias),
                {{"pads", Shape(4, 1)}, {"strides", Shape(2, kStride)}});
}

std::string write_matmul(Writer& w, Name input, Name weight, Name bias) {
  const std::string product = w.node("MatMul", {input, weight});
  return bias.empty() ? product : w.either_way("Add", product, bias);
}

std::string write_gemm(Writer& w, Name input, Name weight, Name bias) {
  return w.node("Gemm", present(input, weight, bias), {{"transB", int64_t{1}}});
}

std::string write_instance_normalization(Writer& w, Name input, Name weight, Name bias) {
  return w.node("InstanceNormalization", {input, weight, bias});
}

std::string write_group_normalization(Writer& w, Name input, Name weight, Name bias) {
  return w.node("GroupNormalization", {input, weight, bias}, {{"num_groups", int64_t{4}}});
}

std::string write_layer_normalization(Writer& w, Name input, Name weight, Name bias) {
  return w.node("LayerNormalization", present(input, weight, bias));
}

/// The start of a bare chain.
std::string write_affine(Writer& w, Name input, Name weight, Name bias) {
  return w.node("Add", {w.node("Mul", {input, weight}), bias});
}

/// Gives the names of u and x.
std::pair<std::string, std::string> write_producer(Writer& w, const MatrixData& data) {
  w.rank = std::ssize(data.producer.shape);
  const std::string x = w.model.input(data.x);
  const std::string input = data.input ? w.model.input(data.input) : x;
  const std::string weight = w.constant(data.weight);
  const std::string bias = data.bias ? w.constant(data.bias) : "";
  return {data.producer.write(w, input, weight, bias), x};
}

Tensor produce(const MatrixData& data) {
  Writer writer([](int /*count*/) { return 0; });
  writer.model.output(write_producer(writer, data).first);
  return writer.model.load({.backend = "reference"}).run(writer.model.feeds())[0];
}

std::pair<float, float> range_of(const Tensor& tensor) {
  const float* first = tensor.data<float>();
  const auto [low, high] = std::minmax_element(first, first + tensor.size());
  return {*low, *high};
}

}  // namespace

std::string MatrixWriter::node(const std::string& type, const Names& inputs,
                               const Attributes& attributes) {
  types.push_back(type);
  return values.emplace_back(model.node(type, inputs, attributes));
}

std::string MatrixWriter::either_way(const std::string& type, const std::string& a,
                                     const std::string& b) {
  return node(type, choose(2) == 0 ? Names{a, b} : Names{b, a});
}

std::string MatrixWriter::constant(const Tensor& value) {
  return constant_nodes_ ? model.node("Constant", {}, {{"value", value}}) : model.constant(value);
}

std::string MatrixWriter::number(float value) {
  return constant(make_tensor<float>(ranked_numbers_ ? Shape{1} : Shape(), {value}));
}

MatrixData::MatrixData(Producer of) : producer(std::move(of)) {
  TestModel random(1);
  x = random.uniform(producer.shape, 1, 2);
  input = producer.input.empty() ? Tensor() : random.uniform(producer.input, 1, 2);
  weight = random.uniform(producer.weight);
  bias = producer.bias.empty() ? Tensor() : random.uniform(producer.bias);
  // Each producer is linear in its weight and bias together.
  const auto [low, high] = range_of(produce(*this));
  const float factor = 3.01F / std::min(-low, high);
  for (const Tensor& tensor : {weight, bias}) {
    for (int64_t index = 0; index < tensor.size(); ++index) {
      tensor.data<float>()[index] *= factor;
    }
  }
  u = produce(*this);
}

std::string Cell::name() const {
  std::string text = before != nullptr ? before->name + std::string("(u)") : "u";
  text = combination != nullptr ? combination->name + ("(" + text + ", x)") : text;
  return after != nullptr ? after->name + ("(" + text + ")") : text;
}

void Cell::write(MatrixWriter& writer, const MatrixData& data) const {
  auto [value, x] = write_producer(writer, data);
  if (combination != nullptr && combination->divides_by_u) {
    value = writer.node("Add", {value, writer.number(1 - range_of(data.u).first)});
  }
  value = before != nullptr ? before->write(writer, value) : value;
  value = combination != nullptr ? combination->write(writer, value, x) : value;
  writer.model.output(after != nullptr ? after->write(writer, value) : value);
}

std::vector<Cell> all_cells() {
  std::vector<Cell> cells;
  for (const Activation& activation : kActivations) {
    cells.push_back({.before = &activation});
  }
  for (const Combination& combination : kCombinations) {
    cells.push_back({.combination = &combination});
    for (const Activation& activation : kActivations) {
      cells.push_back({.combination = &combination, .after = &activation});
      cells.push_back({.before = &activation, .combination = &combination});
    }
  }
  return cells;
}

std::vector<Producer> convolutions() {
  return {{"Conv", {2, 16, 16, 16}, {16, 16, 3, 3}, {}, write_conv},
          {"Conv with bias", {2, 16, 16, 16}, {16, 16, 3, 3}, {16}, write_conv}};
}

std::vector<Producer> other_producers() {
  const Shape image{2, 16, 6, 10};
  return {
      {"ConvTranspose", image, {16, 16, 3, 3}, {}, write_transposed<1>},
      {"strided ConvTranspose", image, {5, 16, 4, 4}, {16}, write_transposed<2>, {2, 5, 3, 5}},
      {"Conv1D", {2, 16, 50}, {16, 16, 3}, {}, write_conv},
      {"Conv1D with bias", {2, 16, 50}, {16, 16, 3}, {16}, write_conv},
      {"Conv3D", {1, 16, 3, 4, 5}, {16, 2, 3, 3, 3}, {16}, write_conv, {1, 2, 3, 4, 5}},
      {"pointwise Conv", image, {16, 16, 1, 1}, {16}, write_conv<1, 0>},
      {"grouped Conv", image, {16, 4, 3, 3}, {16}, write_conv<4>},
      {"depthwise Conv", image, {16, 1, 3, 3}, {16}, write_conv<16>},
      {"MatMul", {2, 16, 3, 20}, {20, 20}, {}, write_matmul},
      {"MatMul with bias", {2, 16, 40}, {40, 40}, {40}, write_matmul},
      {"batched MatMul", {2, 16, 20}, {2, 20, 20}, {}, write_matmul},
      {"Gemm", {50, 16}, {16, 16}, {}, write_gemm},
      {"Gemm with bias", {50, 16}, {16, 16}, {16}, write_gemm},
      {"InstanceNormalization", image, {16}, {16}, write_instance_normalization},
      {"GroupNormalization", image, {16}, {16}, write_group_normalization},
      {"LayerNormalization", {2, 16, 40}, {40}, {40}, write_layer_normalization},
      {"a bare chain", image, image, {16, 1, 1}, write_affine},
  };
}

}  // namespace lamina::test
