#include "backends/int16/layer.h"

#include <fmt/format.h>

#include "base/elements.h"
#include "ops/movement.h"

namespace lamina::int16 {
namespace {

using ExactSums = std::vector<int64_t>;

int64_t pixel_at(const Geometry& window, int64_t z, int64_t y, int64_t x) {
  return (z * window.height().input + y) * window.width().input + x;
}

ExactSums affine_sums(const Layer& layer, const Arguments& inputs) {
  const Matrix& matrix = *layer.matrix;
  const int64_t outputs = matrix.form().outputs;
  ExactSums sums(element_count(layer.shape));
  for (int64_t index = 0; index < std::ssize(sums); ++index) {
    const int64_t output = index % outputs;
    sums[index] = matrix.bias(output);
    int64_t term = 0;
    for (size_t part = 0; part < inputs.size(); ++part) {
      const int64_t length = inputs[part].shape.back();
      const int16_t* row = inputs[part].value.data<int16_t>() + index / outputs * length;
      for (int64_t place = 0; place < length; ++place) {
        sums[index] += int64_t{matrix.weight(output, term++)} * row[place];
      }
    }
  }
  return sums;
}

ExactSums diagonal_sums(const Layer& layer, const Arguments& inputs) {
  const auto operand = [&](Layer::Operand which) {
    return inputs.has(which) ? to_integers(stretched(inputs[which].value, layer.shape))
                             : ExactSums(element_count(layer.shape));
  };
  const ExactSums x = operand(Layer::kX);
  const ExactSums w = operand(Layer::kW);
  ExactSums sums = operand(Layer::kB);
  for (size_t index = 0; index < sums.size(); ++index) {
    sums[index] += w[index] * x[index];
  }
  return sums;
}

ExactSums convolution_sums(const Layer& layer, const Fact& input) {
  const Matrix& matrix = *layer.matrix;
  const Geometry& window = layer.window;
  const int64_t outputs = matrix.form().outputs;
  const int64_t groups = matrix.form().groups;
  const int64_t channels = input.shape[1] / groups;
  ExactSums sums;
  sums.reserve(input.shape[0] * outputs * window.output_pixels());
  for (int64_t plane = 0; plane < input.shape[0] * outputs; ++plane) {
    const int64_t output = plane % outputs;
    const int16_t* group =
        input.value.data<int16_t>() + plane / (outputs / groups) * channels * window.input_pixels();
    for (int64_t pixel = 0; pixel < window.output_pixels(); ++pixel) {
      int64_t sum = matrix.bias(output);
      for_each_tap(window, pixel, [&](int64_t tap, int64_t z, int64_t y, int64_t x) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          sum += int64_t{matrix.weight(output, tap * channels + channel)} *
                 group[channel * window.input_pixels() + pixel_at(window, z, y, x)];
        }
      });
      sums.push_back(sum);
    }
  }
  return sums;
}

ExactSums pooled(const ExactSums& sums, const Geometry& pool) {
  ExactSums maxima;
  for (size_t plane = 0; plane < sums.size(); plane += pool.input_pixels()) {
    for (int64_t pixel = 0; pixel < pool.output_pixels(); ++pixel) {
      int64_t& most = maxima.emplace_back(std::numeric_limits<int32_t>::min());
      for_each_tap(pool, pixel, [&](int64_t /*tap*/, int64_t z, int64_t y, int64_t x) {
        most = std::max(most, sums[plane + pixel_at(pool, z, y, x)]);
      });
    }
  }
  return maxima;
}

}  // namespace

std::string Layer::kernel_name() const {
  return kind == Kind::convolution ? fmt::format("conv{}d", shape.size() - 2)
         : kind == Kind::affine    ? "affine"
                                   : "diagonal";
}

std::vector<TensorType> Layer::infer(const Arguments& /*inputs*/) const {
  return {{DType::int32, shape}, {DType::int16, shape}};
}

void Layer::run(const Arguments& inputs, const Arguments& outputs) const {
  ExactSums sums = kind == Kind::affine     ? affine_sums(*this, inputs)
                   : kind == Kind::diagonal ? diagonal_sums(*this, inputs)
                                            : convolution_sums(*this, inputs[0]);
  if (pool) {
    sums = pooled(sums, *pool);
  }
  int64_t clamps = 0;
  for (size_t index = 0; index < sums.size(); ++index) {
    const auto sum = clamp_to<int32_t>(sums[index], clamps);
    if (outputs.has(kSums)) {
      outputs[kSums].value.data<int32_t>()[index] = sum;
    }
    if (outputs.has(kNarrowed)) {
      outputs[kNarrowed].value.data<int16_t>()[index] = (*pwl)(sum, clamps);
    }
  }
}

double Layer::flops(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
  const int64_t sums = kind == Kind::convolution ? shape[0] * shape[1] * window.output_pixels()
                                                 : element_count(shape);
  return 2 * static_cast<double>(sums) * static_cast<double>(matrix ? matrix->form().terms : 1);
}

}  // namespace lamina::int16
