// The reference kernels of deformable convolution.

#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/elements.h"
#include "base/function_ref.h"
#include "base/watch.h"
#include "ops/deform_conv.h"

namespace lamina {
namespace {

/// The cells around a position that are within the input.
class DeformedSample {
 public:
  struct Corner {
    int64_t cell = 0;
    double weight = 1;
    /// The weight's derivative along each axis.
    std::array<double, 3> slopes = {1, 1, 1};
  };

  /// Adds an axis. The offset is floored by itself, since a sum could round into the next cell.
  void extend(int64_t axis, int64_t base, double offset, int64_t size) {
    // A NaN fails this test, and so never becomes an integer.
    if (!(std::abs(offset) < 0x1p62)) {
      count_ = 0;
      return;
    }
    const int64_t first = base + static_cast<int64_t>(std::floor(offset));
    const double fraction = offset - std::floor(offset);
    const std::array<Corner, 8> earlier = corners_;
    const int earlier_count = std::exchange(count_, 0);
    for (const int64_t cell : {first, first + 1}) {
      const double weight = cell == first ? 1 - fraction : fraction;
      const double slope = cell == first ? -1 : 1;
      for (int i = 0; cell >= 0 && cell < size && i < earlier_count; ++i) {
        Corner& corner = corners_[count_++] = earlier[i];
        corner.cell = corner.cell * size + cell;
        corner.weight *= weight;
        for (int64_t other = 0; other < 3; ++other) {
          corner.slopes[other] *= other == axis ? slope : weight;
        }
      }
    }
  }

  std::span<const Corner> corners() const { return std::span(corners_).first(count_); }

 private:
  std::array<Corner, 8> corners_{};
  int count_ = 1;
};

/// What the taps of each output see of the input.
class DeformedInput {
 public:
  /// One tap in one channel.
  struct Tap {
    std::span<const DeformedSample::Corner> corners;
    /// Its place in a column, which is [channels, taps].
    int64_t index;
    /// Where its channel starts in the input.
    int64_t map;
    /// Its image and channel in the mask, as one number.
    int64_t plane;
    double mask;
  };

  DeformedInput(const DeformOperator& op, const Arguments& inputs)
      : sizes(op.sizes(inputs)),
        pixels(sizes.geometry.output_pixels()),
        depth(sizes.group_inputs() * sizes.geometry.taps()),
        x(to_doubles(inputs[0].value)),
        offsets_(to_doubles(inputs[2].value)),
        mask_(inputs.has(op.mask_input) ? to_doubles(inputs[op.mask_input].value)
                                        : std::vector<double>()) {}

  void for_each_tap(int64_t image, int64_t pixel, FunctionRef<void(const Tap&)> visit) const {
    const Geometry& geometry = sizes.geometry;
    const auto& [front, height, width] = geometry.axes;
    const std::array kernel = {front.kernel, height.kernel, width.kernel};
    const std::array output = {pixel / width.output / height.output,
                               pixel / width.output % height.output, pixel % width.output};
    const int64_t channels = sizes.offset_group_inputs();
    std::array<int64_t, 3> tap = {};
    for (int64_t group = 0; group < sizes.offset_groups; ++group) {
      note_work(geometry.taps() * channels * sizes.outputs);
      for (int64_t k = 0; k < geometry.taps(); ++k, next_index(tap, kernel)) {
        const int64_t plane = (image * sizes.offset_groups + group) * geometry.taps() + k;
        DeformedSample sample;
        for (int64_t axis = 0, i = 3 - sizes.axes; axis < sizes.axes; ++axis, ++i) {
          sample.extend(axis, geometry.axes[i].position(output[i], tap[i]),
                        offsets_[(plane * sizes.axes + axis) * pixels + pixel],
                        geometry.axes[i].input);
        }
        const double mask = mask_.empty() ? 1 : mask_[plane * pixels + pixel];
        for (int64_t c = group * channels; c < (group + 1) * channels; ++c) {
          visit({sample.corners(), c * geometry.taps() + k,
                 (image * sizes.inputs + c) * geometry.input_pixels(), plane, mask});
        }
      }
    }
  }

  std::vector<double> column(int64_t image, int64_t pixel) const {
    std::vector<double> values(sizes.groups * depth);
    for_each_tap(image, pixel, [&](const Tap& tap) {
      double sum = 0;
      for (const DeformedSample::Corner& corner : tap.corners) {
        sum += corner.weight * x[tap.map + corner.cell];
      }
      values[tap.index] = tap.mask * sum;
    });
    return values;
  }

  /// Where the part of a column that an output channel reads begins.
  int64_t group_start(int64_t output) const { return output / sizes.group_outputs() * depth; }

  const DeformSizes sizes;
  /// Of the output.
  const int64_t pixels;
  /// The weights of one output channel.
  const int64_t depth;
  const std::vector<double> x;

 private:
  std::vector<double> offsets_;
  std::vector<double> mask_;
};

void store_gradients(std::initializer_list<std::span<const double>> gradients,
                     const Arguments& outputs) {
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (outputs.has(index)) {
      store(gradients.begin()[index], outputs[index].value);
    }
  }
}

}  // namespace

void DeformConv::run(const Arguments& inputs, const Arguments& outputs) const {
  const DeformedInput seen(*this, inputs);
  const int64_t channels = seen.sizes.outputs;
  const std::vector<double> weights = to_doubles(inputs[1].value);
  const std::vector<double> bias =
      inputs.has(3) ? to_doubles(inputs[3].value) : std::vector<double>(channels);

  std::vector<double> y(outputs[0].size());
  for (int64_t n = 0; n < seen.sizes.batch; ++n) {
    for (int64_t pixel = 0; pixel < seen.pixels; ++pixel) {
      const std::vector<double> column = seen.column(n, pixel);
      for (int64_t m = 0; m < channels; ++m) {
        const double* own = column.data() + seen.group_start(m);
        y[(n * channels + m) * seen.pixels + pixel] =
            std::transform_reduce(own, own + seen.depth, weights.data() + m * seen.depth, bias[m]);
      }
    }
  }
  store(y, outputs[0].value);
}

void DeformConvFilterGradient::run(const Arguments& inputs, const Arguments& outputs) const {
  const DeformedInput seen(*this, inputs);
  const int64_t channels = seen.sizes.outputs;
  const std::vector<double> y_gradient = to_doubles(inputs[1].value);

  std::vector<double> weight_gradient(channels * seen.depth);
  std::vector<double> bias_gradient(channels);
  for (int64_t n = 0; n < seen.sizes.batch; ++n) {
    for (int64_t pixel = 0; pixel < seen.pixels; ++pixel) {
      const std::vector<double> column = seen.column(n, pixel);
      for (int64_t m = 0; m < channels; ++m) {
        const double factor = y_gradient[(n * channels + m) * seen.pixels + pixel];
        const double* own = column.data() + seen.group_start(m);
        bias_gradient[m] += factor;
        for (int64_t k = 0; k < seen.depth; ++k) {
          weight_gradient[m * seen.depth + k] += factor * own[k];
        }
      }
    }
  }
  store_gradients({weight_gradient, bias_gradient}, outputs);
}

void DeformConvDataGradients::run(const Arguments& inputs, const Arguments& outputs) const {
  const DeformedInput seen(*this, inputs);
  const int64_t channels = seen.sizes.outputs;
  const int64_t axes = seen.sizes.axes;
  const std::vector<double> weights = to_doubles(inputs[1].value);
  const std::vector<double> y_gradient = to_doubles(inputs[3].value);

  std::vector<double> x_gradient(seen.x.size());
  std::vector<double> offset_gradient(inputs[2].size());
  std::vector<double> mask_gradient(inputs[2].size() / axes);
  for (int64_t n = 0; n < seen.sizes.batch; ++n) {
    for (int64_t pixel = 0; pixel < seen.pixels; ++pixel) {
      std::vector<double> column_gradient(groups * seen.depth);
      for (int64_t m = 0; m < channels; ++m) {
        const double factor = y_gradient[(n * channels + m) * seen.pixels + pixel];
        double* own = column_gradient.data() + seen.group_start(m);
        for (int64_t k = 0; k < seen.depth; ++k) {
          own[k] += factor * weights[m * seen.depth + k];
        }
      }
      seen.for_each_tap(n, pixel, [&](const DeformedInput::Tap& tap) {
        const double gradient = column_gradient[tap.index];
        for (const DeformedSample::Corner& corner : tap.corners) {
          const double value = seen.x[tap.map + corner.cell];
          x_gradient[tap.map + corner.cell] += gradient * tap.mask * corner.weight;
          mask_gradient[tap.plane * seen.pixels + pixel] += gradient * corner.weight * value;
          for (int64_t axis = 0; axis < axes; ++axis) {
            offset_gradient[(tap.plane * axes + axis) * seen.pixels + pixel] +=
                gradient * tap.mask * corner.slopes[axis] * value;
          }
        }
      });
    }
  }
  store_gradients({x_gradient, offset_gradient, mask_gradient}, outputs);
}

}  // namespace lamina
