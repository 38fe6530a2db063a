#include "ops/deform_conv.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

/// The cells around a position that are within the input, and their weights.
class DeformedSample {
 public:
  /// Adds an axis. The offset is floored by itself, since a sum could round into the next cell.
  void extend(int64_t base, double offset, int64_t size) {
    // A NaN fails this test, and so never becomes an integer.
    if (!(std::abs(offset) < 0x1p62)) {
      count_ = 0;
      return;
    }
    const int64_t first = base + static_cast<int64_t>(std::floor(offset));
    const double fraction = offset - std::floor(offset);
    const std::array<Corner, 8> earlier = corners_;
    const int earlier_count = std::exchange(count_, 0);
    for (const auto& [cell, weight] : {Corner{first, 1 - fraction}, Corner{first + 1, fraction}}) {
      for (int i = 0; cell >= 0 && cell < size && i < earlier_count; ++i) {
        corners_[count_++] = {earlier[i].cell * size + cell, earlier[i].weight * weight};
      }
    }
  }

  double read(const double* map) const {
    double sum = 0;
    for (int i = 0; i < count_; ++i) {
      sum += corners_[i].weight * map[corners_[i].cell];
    }
    return sum;
  }

 private:
  struct Corner {
    int64_t cell;
    double weight;
  };

  std::array<Corner, 8> corners_ = {{{0, 1}}};
  int count_ = 1;
};

/// Reads what the taps of one output see in every channel of the input.
class DeformedColumns {
 public:
  DeformedColumns(const DeformConv& conv, const Arguments& inputs)
      : sizes_(conv.geometry(inputs)),
        axes_(inputs[0].rank() - 2),
        channels_(inputs[0].shape[1]),
        groups_(conv.offset_groups(inputs)),
        x_(to_doubles(inputs[0].value)),
        offsets_(to_doubles(inputs[2].value)),
        mask_(inputs.has(4) ? to_doubles(inputs[4].value) : std::vector<double>()) {}

  /// The column is [channels, taps].
  void read(int64_t image, int64_t pixel, std::span<double> column) const {
    const auto& [depth, height, width] = sizes_.axes;
    const std::array kernel = {depth.kernel, height.kernel, width.kernel};
    const std::array output = {pixel / width.output / height.output,
                               pixel / width.output % height.output, pixel % width.output};
    const int64_t pixels = sizes_.output_pixels();
    const int64_t group_channels = channels_ / groups_;
    std::array<int64_t, 3> tap = {};
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t k = 0; k < sizes_.taps(); ++k, next_index(tap, kernel)) {
        const int64_t plane = (image * groups_ + group) * sizes_.taps() + k;
        DeformedSample sample;
        for (int64_t axis = 0, i = 3 - axes_; axis < axes_; ++axis, ++i) {
          sample.extend(sizes_.axes[i].position(output[i], tap[i]),
                        offsets_[(plane * axes_ + axis) * pixels + pixel], sizes_.axes[i].input);
        }
        const double factor = mask_.empty() ? 1 : mask_[plane * pixels + pixel];
        for (int64_t c = group * group_channels; c < (group + 1) * group_channels; ++c) {
          column[c * sizes_.taps() + k] =
              factor * sample.read(x_.data() + (image * channels_ + c) * sizes_.input_pixels());
        }
      }
    }
  }

 private:
  Geometry sizes_;
  int64_t axes_;
  int64_t channels_;
  int64_t groups_;
  std::vector<double> x_;
  std::vector<double> offsets_;
  std::vector<double> mask_;
};

}  // namespace

DeformConv::DeformConv(const Node& node)
    : window(node.attributes),
      groups(within("group", node.attributes.get<int64_t>("group", 1), 1, 1 << 22)),
      declared_offset_groups(optional_integer(node.attributes, "offset_group")) {
  within("offset_group", declared_offset_groups.value_or(1), 1, 1 << 20);
  window.ceil_mode = false;
}

Geometry DeformConv::geometry(const Arguments& inputs) const {
  return window.forward(Sizes(inputs[0].shape).subspan(2), Sizes(inputs[1].shape).subspan(2));
}

int64_t DeformConv::offset_groups(const Arguments& inputs) const {
  const Sizes kernel = Sizes(inputs[1].shape).subspan(2);
  const int64_t for_each_group = element_count(kernel) * std::ssize(kernel);
  return declared_offset_groups.value_or(std::max<int64_t>(inputs[2].shape[1] / for_each_group, 1));
}

std::vector<TensorType> DeformConv::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  const Fact& weight = inputs[1];
  expect_floating(x);
  expect_same_types(inputs);
  expect_least_rank(weight, 3);
  expect_rank(x, weight.rank());
  expect_rank(inputs[2], weight.rank());
  if (weight.shape[0] % groups != 0) {
    fail<InvalidInput>("the weight {} does not divide into {} groups", weight.label(), groups);
  }
  if (x.shape[1] != weight.shape[1] * groups) {
    fail<InvalidInput>("the weight expects {} input channels but {} has {}",
                       weight.shape[1] * groups, x.label(), x.shape[1]);
  }
  const Geometry sizes = geometry(inputs);
  const int64_t parts = offset_groups(inputs);
  if (x.shape[1] % parts != 0) {
    fail<InvalidInput>("the channels of {} do not divide into {} groups of offsets", x.label(),
                       parts);
  }
  const auto maps = [&](int64_t channels) {
    return sizes.output_shape(x.shape[0], channels, x.rank());
  };
  expect_exact_shape(inputs[2], maps(parts * sizes.taps() * (x.rank() - 2)));
  if (inputs.has(3)) {
    expect_exact_shape(inputs[3], {weight.shape[0]});
  }
  if (inputs.has(4)) {
    expect_exact_shape(inputs[4], maps(parts * sizes.taps()));
  }
  return one_output(x.dtype, maps(weight.shape[0]));
}

void DeformConv::run(const Arguments& inputs, const Arguments& outputs) const {
  const int64_t pixels = element_count(Sizes(outputs[0].shape).subspan(2));
  const int64_t output_channels = outputs[0].shape[1];
  const int64_t depth = element_count(Sizes(inputs[1].shape).subspan(1));
  const DeformedColumns columns(*this, inputs);
  const std::vector<double> weights = to_doubles(inputs[1].value);
  const std::vector<double> bias =
      inputs.has(3) ? to_doubles(inputs[3].value) : std::vector<double>(output_channels);

  std::vector<double> y(outputs[0].size());
  std::vector<double> column(groups * depth);
  for (int64_t n = 0; n < inputs[0].shape[0]; ++n) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      columns.read(n, pixel, column);
      for (int64_t m = 0; m < output_channels; ++m) {
        const double* seen = column.data() + m / (output_channels / groups) * depth;
        y[(n * output_channels + m) * pixels + pixel] =
            std::transform_reduce(seen, seen + depth, weights.data() + m * depth, bias[m]);
      }
    }
  }
  store(y, outputs[0].value);
}

double DeformConv::flops(const Arguments& inputs, const Arguments& outputs) const {
  const int64_t depth = element_count(Sizes(inputs[1].shape).subspan(1));
  return 2 * static_cast<double>(outputs[0].size()) * static_cast<double>(depth);
}

Family deform_conv_operators() {
  return {{"DeformConv", 3, 5, 1, factory<DeformConv>}};
}

}  // namespace lamina
