#include "ops/normalization.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

float epsilon_of(const Node& node) {
  return node.attributes.get<float>("epsilon", 1e-5F);
}

/// Data with a channel axis, then lists of one value for each channel.
std::vector<TensorType> infer_by_channel(const Arguments& inputs) {
  const Fact& x = inputs[0];
  expect_floating(x);
  expect_least_rank(x, 2);
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    expect_floating(inputs[i]);
    if (inputs[i].rank() != 1 || inputs[i].shape[0] != x.shape[1]) {
      fail<InvalidInput>("{} must have one value for each of the {} channels of {}",
                         inputs[i].label(), x.shape[1], x.label());
    }
  }
  return one_output(x.dtype, x.shape);
}

struct Moments {
  std::vector<double> means;
  std::vector<double> inverse_deviations;
};

/// Cuts the values into `count` equal runs, and gives each a mean of zero and a variance of one.
Moments standardize(std::vector<double>& values, int64_t count, double epsilon) {
  const int64_t length = std::ssize(values) / count;
  Moments moments;
  for (int64_t i = 0; i < count; ++i) {
    const std::span<double> run = std::span(values).subspan(i * length, length);
    double sum = 0;
    for (const double value : run) {
      sum += value;
    }
    const double mean = sum / static_cast<double>(length);
    double squares = 0;
    for (const double value : run) {
      squares += (value - mean) * (value - mean);
    }
    const double inverse = 1 / std::sqrt(squares / static_cast<double>(length) + epsilon);
    for (double& value : run) {
      value = (value - mean) * inverse;
    }
    moments.means.push_back(mean);
    moments.inverse_deviations.push_back(inverse);
  }
  return moments;
}

void store_with_moments(const std::vector<double>& result, const Moments& moments,
                        const Arguments& outputs) {
  if (outputs.has(0)) {
    store(result, outputs[0].value);
  }
  if (outputs.has(1)) {
    store(moments.means, outputs[1].value);
  }
  if (outputs.has(2)) {
    store(moments.inverse_deviations, outputs[2].value);
  }
}

/// Standardizes each group of channels of each image, then scales and shifts each channel.
void normalize_groups(const Arguments& inputs, int64_t groups, double epsilon,
                      const Arguments& outputs) {
  std::vector<double> x = to_doubles(inputs[0].value);
  const std::vector<double> scale = to_doubles(inputs[1].value);
  const std::vector<double> bias = to_doubles(inputs[2].value);
  const Lanes channels(inputs[0].shape, 1);
  const Moments moments = standardize(x, channels.outer * groups, epsilon);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t c = i / channels.inner % channels.length;
    x[i] = x[i] * scale[c] + bias[c];
  }
  store_with_moments(x, moments, outputs);
}

/// Three operations to find the moments, and four to apply them with the scale and bias.
double standardizing_flops(const Arguments& inputs) {
  return 7 * static_cast<double>(inputs[0].size());
}

}  // namespace

BatchNormalization::BatchNormalization(const Node& node) : epsilon(epsilon_of(node)) {
  // Before opset 14, listing the statistics as outputs is what asks for training.
  if (flag(node.attributes, "training_mode") || node.outputs.size() > 1) {
    throw Unsupported("it is in training mode; export the model for inference");
  }
}

std::vector<TensorType> BatchNormalization::infer(const Arguments& inputs) const {
  return infer_by_channel(inputs);
}

void BatchNormalization::run(const Arguments& inputs, const Arguments& outputs) const {
  std::vector<double> x = to_doubles(inputs[0].value);
  const std::vector<double> scale = to_doubles(inputs[1].value);
  const std::vector<double> bias = to_doubles(inputs[2].value);
  const std::vector<double> mean = to_doubles(inputs[3].value);
  const std::vector<double> variance = to_doubles(inputs[4].value);
  const Lanes channels(inputs[0].shape, 1);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t c = i / channels.inner % channels.length;
    x[i] = (x[i] - mean[c]) / std::sqrt(variance[c] + epsilon) * scale[c] + bias[c];
  }
  store(x, outputs[0].value);
}

double BatchNormalization::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return 2 * static_cast<double>(inputs[0].size());
}

InstanceNormalization::InstanceNormalization(const Node& node) : epsilon(epsilon_of(node)) {}

std::vector<TensorType> InstanceNormalization::infer(const Arguments& inputs) const {
  expect_same_types(inputs);
  std::vector<TensorType> types = infer_by_channel(inputs);
  types.resize(3, {DType::float32, {inputs[0].shape[0], inputs[0].shape[1]}});
  return types;
}

void InstanceNormalization::run(const Arguments& inputs, const Arguments& outputs) const {
  normalize_groups(inputs, inputs[0].shape[1], epsilon, outputs);
}

double InstanceNormalization::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return standardizing_flops(inputs);
}

GroupNormalization::GroupNormalization(const Node& node)
    : groups(within("num_groups", node.attributes.get<int64_t>("num_groups"), 1, kMaxElements)),
      epsilon(epsilon_of(node)) {}

std::vector<TensorType> GroupNormalization::infer(const Arguments& inputs) const {
  auto types = infer_by_channel(inputs);
  if (inputs[0].shape[1] % groups != 0) {
    fail<InvalidInput>("the channels of {} do not divide into {} groups", inputs[0].label(),
                       groups);
  }
  return types;
}

void GroupNormalization::run(const Arguments& inputs, const Arguments& outputs) const {
  normalize_groups(inputs, groups, epsilon, outputs);
}

double GroupNormalization::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return standardizing_flops(inputs);
}

LayerNormalization::LayerNormalization(const Node& node)
    : axis(node.attributes.get<int64_t>("axis", -1)), epsilon(epsilon_of(node)) {
  if (node.outputs.size() > 1 && node.attributes.get<int64_t>("stash_type", 1) != 1) {
    throw Unsupported("Lamina gives the mean and the deviation only as float32 (stash_type 1)");
  }
}

std::vector<TensorType> LayerNormalization::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  expect_floating(x);
  expect_same_types(inputs);
  expect_broadcasts_into(inputs[1], x.shape);
  if (inputs.has(2)) {
    expect_broadcasts_into(inputs[2], x.shape);
  }
  Shape reduced(x.shape.begin(), x.shape.begin() + resolve_axis(axis, x));
  reduced.resize(x.shape.size(), 1);
  return {{x.dtype, x.shape}, {DType::float32, reduced}, {DType::float32, reduced}};
}

void LayerNormalization::run(const Arguments& inputs, const Arguments& outputs) const {
  const Shape& shape = inputs[0].shape;
  std::vector<double> x = to_doubles(inputs[0].value);
  const std::vector<double> scale = to_doubles(stretched(inputs[1].value, shape));
  const std::vector<double> bias =
      inputs.has(2) ? to_doubles(stretched(inputs[2].value, shape)) : std::vector<double>(x.size());
  const Moments moments =
      standardize(x, Lanes(shape, resolve_axis(axis, inputs[0])).outer, epsilon);
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = x[i] * scale[i] + bias[i];
  }
  store_with_moments(x, moments, outputs);
}

double LayerNormalization::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return standardizing_flops(inputs);
}

RmsNormalization::RmsNormalization(const Node& node)
    : axis(node.attributes.get<int64_t>("axis", -1)), epsilon(epsilon_of(node)) {}

std::vector<TensorType> RmsNormalization::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  expect_floating(x);
  expect_floating(inputs[1]);
  expect_broadcasts_into(inputs[1], x.shape);
  resolve_axis(axis, x);
  return one_output(inputs[1].dtype, x.shape);
}

void RmsNormalization::run(const Arguments& inputs, const Arguments& outputs) const {
  const Shape& shape = inputs[0].shape;
  std::vector<double> x = to_doubles(inputs[0].value);
  const std::vector<double> scale = to_doubles(stretched(inputs[1].value, shape));
  const Lanes lanes(shape, resolve_axis(axis, inputs[0]), inputs[0].rank());
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    double squares = 0;
    for (int64_t i = 0; i < lanes.length; ++i) {
      squares += x[lanes.at(lane, i)] * x[lanes.at(lane, i)];
    }
    const double root = std::sqrt(squares / static_cast<double>(lanes.length) + epsilon);
    for (int64_t i = 0; i < lanes.length; ++i) {
      x[lanes.at(lane, i)] *= scale[lanes.at(lane, i)] / root;
    }
  }
  store(x, outputs[0].value);
}

double RmsNormalization::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return 4 * static_cast<double>(inputs[0].size());
}

Family normalization_operators() {
  return {
      {"BatchNormalization", 5, 5, 5, factory<BatchNormalization>},
      {"GroupNormalization", 3, 3, 1, factory<GroupNormalization>},
      {"InstanceNormalization", 3, 3, 1, factory<InstanceNormalization>},
      {"LayerNormalization", 2, 3, 3, factory<LayerNormalization>},
      {"RMSNormalization", 2, 2, 1, factory<RmsNormalization>},
      {"ai.lamina.InstanceNormalization", 3, 3, 3, factory<InstanceNormalization>},
  };
}

}  // namespace lamina
