#include "backends/int16/lowering/linear.h"

#include <fmt/format.h>

#include "base/elements.h"
#include "base/error.h"
#include "base/strided.h"
#include "ops/movement.h"

namespace lamina::int16 {
namespace {

template <class T>
std::vector<T> rounded(const std::vector<double>& values, double scale) {
  std::vector<T> integers;
  integers.reserve(values.size());
  int64_t clamps = 0;
  for (const double value : values) {
    integers.push_back(round_to<T>(value * scale, clamps));
  }
  return integers;
}

double weight_of(const Linear& linear, int64_t output, int64_t term) {
  const auto* weights = static_cast<const float*>(linear.weights.data());
  return linear.gain[output] *
         (linear.weights ? weights[output * linear.output_stride + linear.term_offsets[term]] : 1);
}

/// Without its repeats, such as those along a batch, so that the batch's size changes no bits.
Tensor without_repeats(Tensor tensor) {
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    Shape shape = tensor.shape();
    shape[axis] = 1;
    const Tensor first(tensor.dtype(), shape);
    copy_strided(shape, size_of(tensor.dtype()), tensor.data(), dense_strides(tensor.shape()),
                 first.data(), dense_strides(shape));
    if (to_doubles(stretched(first, tensor.shape())) == to_doubles(tensor)) {
      tensor = first;
    }
  }
  return tensor;
}

}  // namespace

bool Linear::absorb(Tensor factor, Tensor addend) {
  factor = without_repeats(factor);
  addend = without_repeats(addend);
  Shape joint = channels;
  for (const Tensor& constant : {factor, addend}) {
    joint = broadcast(joint, constant.shape()).value();
  }
  if (is_product() || layer.pool ||
      (layer.kind != Layer::Kind::diagonal && element_count(joint) != element_count(channels))) {
    return false;
  }
  const auto spread = [&](const Tensor& tensor) { return to_doubles(stretched(tensor, joint)); };
  gain = spread(make_tensor(channels, gain));
  bias = spread(make_tensor(channels, bias));
  channels = joint;
  const std::vector<double> factors = factor ? spread(factor) : std::vector(gain.size(), 1.0);
  const std::vector<double> addends = addend ? spread(addend) : std::vector(gain.size(), 0.0);
  for (size_t index = 0; index < gain.size(); ++index) {
    gain[index] *= factors[index];
    bias[index] = bias[index] * factors[index] + addends[index];
  }
  return true;
}

void Store::warn(const std::string& message) {
  const bool is_new = warned_.lock()->insert(message).second;
  if (is_new) {
    warn_(message);
  }
}

std::shared_ptr<const Matrix> Store::share(Matrix matrix) {
  const Tensor& weights = matrix.storage();
  const size_t hash =
      std::hash<std::string_view>()({static_cast<const char*>(weights.data()), weights.bytes()});
  const auto matrices = matrices_.lock();
  const auto [first, end] = matrices->equal_range(hash);
  for (auto entry = first; entry != end;) {
    std::shared_ptr<const Matrix> known = entry->second.lock();
    if (known != nullptr && *known == matrix) {
      return known;
    }
    entry = known == nullptr ? matrices->erase(entry) : std::next(entry);
  }
  auto shared = std::make_shared<const Matrix>(std::move(matrix));
  matrices->emplace(hash, shared);
  return shared;
}

std::shared_ptr<const Pwl> Store::pwl(const Curve& curve, const PwlGoal& goal) {
  const auto pwls = pwls_.lock();
  std::shared_ptr<const Pwl>& known = (*pwls)[fmt::format(
      "{} {} {} {}", goal.input_scale, goal.output_scale, goal.range.value_or(-1), curve.key())];
  if (known == nullptr) {
    known = std::make_shared<const Pwl>(design_pwl(curve, goal));
  }
  return known;
}

std::vector<double> Quantizer::term_scales(const Linear& linear) const {
  std::vector<double> scales;
  for (const ValueId id : linear.inputs) {
    const int64_t count =
        linear.layer.kind == Layer::Kind::affine ? rewriter_.shape(id).back() : linear.form.terms;
    scales.insert(scales.end(), std::max<int64_t>(count, 1), rewriter_.graph().values[id].scale);
  }
  return scales;
}

Quantizer::Key Quantizer::key_of(const Linear& linear) const {
  Key key{linear.weights.data(), linear.term_offsets, term_scales(linear)};
  auto& [weights, sizes, numbers] = key;
  const Matrix::Form& form = linear.form;
  sizes.insert(sizes.end(), {linear.output_stride, form.outputs, form.terms, form.groups,
                             form.is_depthwise ? 1 : 0, form.is_level ? 1 : 0});
  numbers.insert(numbers.end(), linear.gain.begin(), linear.gain.end());
  numbers.insert(numbers.end(), linear.bias.begin(), linear.bias.end());
  return key;
}

Quantizer::Extent Quantizer::measure(const Linear& linear) {
  Key key = key_of(linear);
  if (const auto found = extents_.find(key); found != extents_.end()) {
    return found->second;
  }
  const std::vector<double> scales = term_scales(linear);
  Extent extent;
  double least = HUGE_VAL;
  for (int64_t output = 0; output < std::ssize(linear.gain); ++output) {
    double total = 0;
    for (int64_t term = 0; term < std::ssize(scales); ++term) {
      const double weight = std::abs(weight_of(linear, output, term)) / scales[term];
      total += weight;
      least = std::min(least, weight);
      extent.largest = std::max(extent.largest, weight);
    }
    if (!std::isfinite(total + linear.bias[output])) {
      fail<Unsupported>("\"{}\" has a weight that is NaN or infinite, which no integer can hold",
                        linear.name);
    }
    extent.largest_bias = std::max(extent.largest_bias, std::abs(linear.bias[output]));
    extent.bound = std::max(extent.bound, total * 32768 + std::abs(linear.bias[output]));
  }
  extent.is_uniform = least == extent.largest;
  return extents_[std::move(key)] = extent;
}

void Quantizer::check_rounding(const Linear& linear, double sum_scale) const {
  // A weight of this many steps is off by up to an eighth.
  constexpr double kFewSteps = 4;
  const std::vector<double> scales = term_scales(linear);
  int64_t used = 0;
  int64_t coarse = 0;
  for (int64_t output = 0; output < std::ssize(linear.gain); ++output) {
    for (int64_t term = 0; term < std::ssize(scales); ++term) {
      const double steps = std::abs(weight_of(linear, output, term)) * (sum_scale / scales[term]);
      used += steps > 0 ? 1 : 0;
      coarse += steps < kFewSteps && std::abs(steps - std::round(steps)) > steps / 64 ? 1 : 0;
    }
  }
  if (2 * coarse > used && !linear.is_outweighed) {
    store_.warn(fmt::format(
        "most weights of \"{}\" round to almost nothing, since one weight, bias or result is far "
        "larger than the rest; verify shows what that costs",
        linear.name));
  }
}

Node Quantizer::quantize(const Linear& linear, double sum_scale, ValueId addend) {
  Layer layer = linear.layer;
  layer.sum_scale = sum_scale;
  Node node{.name = linear.name, .inputs = linear.inputs, .origins = linear.origins};
  const std::vector<double> scales = term_scales(linear);
  if (!linear.is_product() && std::ranges::min(scales) == std::ranges::max(scales)) {
    layer.weight_scale = sum_scale / scales[0];
  }
  const std::vector<int32_t> biases = rounded<int32_t>(linear.bias, sum_scale);
  if (layer.kind != Layer::Kind::diagonal) {
    std::shared_ptr<const Matrix>& matrix = matrices_[{key_of(linear), sum_scale}];
    if (matrix == nullptr) {
      int64_t clamps = 0;
      const auto weight = [&](int64_t output, int64_t term) {
        return round_to<int16_t>(weight_of(linear, output, term) * (sum_scale / scales[term]),
                                 clamps);
      };
      check_rounding(linear, sum_scale);
      matrix = store_.share(Matrix(linear.form, weight, biases));
    }
    layer.matrix = matrix;
  } else {
    const auto add_constant = [&](const char* role, const auto& integers, double scale) {
      node.inputs.push_back(rewriter_.add_value(fmt::format("{}/{}", linear.name, role),
                                                make_tensor(linear.channels, integers)));
      rewriter_.graph().values[node.inputs.back()].scale = scale;
    };
    if (!linear.is_product()) {
      check_rounding(linear, sum_scale);
      add_constant("weight", rounded<int16_t>(linear.gain, layer.weight_scale), layer.weight_scale);
    }
    if (addend == kNoValue && std::ranges::count(biases, 0) != std::ssize(biases)) {
      add_constant("bias", biases, sum_scale);
    } else {
      node.inputs.push_back(addend);
    }
  }
  node.type = layer.kernel_name();
  node.op = std::make_shared<const Layer>(std::move(layer));
  return node;
}

}  // namespace lamina::int16
