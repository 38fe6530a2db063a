#include "ops/resize.h"

#include <algorithm>
#include <numeric>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"
#include "ops/resampling.h"

namespace lamina {
namespace {

/// Exporters write an empty tensor for an input that they leave out.
bool given(const Arguments& inputs, std::size_t index) {
  return inputs.has(index) && inputs[index].size() > 0;
}

void expect_count(const Fact& fact, std::size_t count, const Fact& data) {
  if (fact.rank() != 1 || fact.shape[0] != count) {
    fail<InvalidInput>("{} must have {} values to resize {}", fact.label(), count, data.label());
  }
}

int64_t to_size(double size) {
  if (!(size <= kMaxElements)) {
    throw InvalidInput("the resized tensor is past the limit of 2^40 elements");
  }
  return static_cast<int64_t>(size);
}

void apply_scales(const Fact& scales, Sizes axes, std::vector<ResizedAxis>& resized) {
  expect_floating(scales);
  const std::vector<double> values = to_doubles(scales.value);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (!(values[i] > 0)) {
      fail<InvalidInput>("the scales in \"{}\" must be positive, but one is {}", scales.name,
                         values[i]);
    }
    ResizedAxis& axis = resized[axes[i]];
    axis.numerator = values[i];
    axis.scale_is_rounded = true;
    axis.output = to_size(at_scale_precision(static_cast<double>(axis.input) * values[i]));
  }
}

void apply_sizes(const Fact& sizes, Resize::Aspect aspect, Sizes axes,
                 std::vector<ResizedAxis>& resized) {
  const Shape values = integer_list(sizes);
  check_shape(values);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = resized[axes[i]];
    if (axis.input == 0 && values[i] != 0) {
      fail<InvalidInput>("axis {} is empty, so it cannot be resized to {}", axes[i], values[i]);
    }
    if (axis.input != 0) {
      axis.output = values[i];
      axis.numerator = static_cast<double>(values[i]);
      axis.denominator = static_cast<double>(axis.input);
    }
  }
  if (aspect == Resize::Aspect::stretch) {
    return;
  }
  const auto [least, most] =
      std::ranges::minmax(axes, {}, [&](int64_t axis) { return resized[axis].scale(); });
  const ResizedAxis common = resized[aspect == Resize::Aspect::not_larger ? least : most];
  for (const int64_t index : axes) {
    ResizedAxis& axis = resized[index];
    axis.numerator = common.numerator;
    axis.denominator = common.denominator;
    axis.output =
        to_size(static_cast<double>(axis.input) * axis.numerator / axis.denominator + 0.5);
  }
}

std::vector<ResizedAxis> resized_axes(const Resize& resize, const Arguments& inputs) {
  const Fact& x = inputs[0];
  std::vector<ResizedAxis> resized;
  resized.reserve(x.shape.size());
  for (const int64_t size : x.shape) {
    resized.push_back({.input = size, .output = size});
  }
  std::vector<int64_t> axes = resolve_axes(resize.axes, x.rank());
  if (axes.empty()) {
    axes.resize(x.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
  }

  if (given(inputs, 2) == given(inputs, 3)) {
    throw InvalidModel("it needs either scales or sizes, and not both");
  }
  if (given(inputs, 2)) {
    expect_count(inputs[2], axes.size(), x);
    apply_scales(inputs[2], axes, resized);
  } else {
    expect_count(inputs[3], axes.size(), x);
    apply_sizes(inputs[3], resize.aspect, axes, resized);
  }

  if (resize.coordinates == Resize::Coordinates::tf_crop_and_resize && given(inputs, 1)) {
    expect_floating(inputs[1]);
    expect_count(inputs[1], 2 * axes.size(), x);
    const std::vector<double> roi = to_doubles(inputs[1].value);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      resized[axes[i]].start = roi[i];
      resized[axes[i]].end = roi[axes.size() + i];
    }
  }
  return resized;
}

/// Resamples one axis of a dense array, and updates its shape.
std::vector<double> interpolate(const std::vector<double>& x, Shape& shape, int64_t axis,
                                const Resampling& resampling) {
  const Lanes from(shape, axis);
  shape[axis] = std::ssize(resampling.indices) / resampling.taps;
  std::vector<double> y(element_count(shape));
  double* to = y.data();
  for (int64_t block = 0; block < from.outer; ++block) {
    for (int64_t o = 0; o < shape[axis]; ++o, to += from.inner) {
      note_work(resampling.taps * from.inner);
      for (int64_t t = o * resampling.taps; t < (o + 1) * resampling.taps; ++t) {
        const double* row = x.data() + (block * from.length + resampling.indices[t]) * from.inner;
        for (int64_t i = 0; i < from.inner; ++i) {
          to[i] += resampling.weights[t] * row[i];
        }
      }
    }
  }
  return y;
}

void run_interpolation(const Tensor& input, const std::vector<Resampling>& resamplings,
                       double extrapolation, const Tensor& output) {
  std::vector<double> x = to_doubles(input);
  Shape shape = input.shape();
  // Shrinking first keeps every stage within the size of the input or the output.
  for (const bool shrinks : {true, false}) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (!resamplings[axis].identity && shrinks == (output.shape()[axis] < input.shape()[axis])) {
        x = interpolate(x, shape, axis, resamplings[axis]);
      }
    }
  }
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Lanes lanes(shape, axis);
    const std::vector<bool>& outside = resamplings[axis].outside;
    for (int64_t i = 0; !outside.empty() && i < std::ssize(x); ++i) {
      x[i] = outside[i / lanes.inner % lanes.length] ? extrapolation : x[i];
    }
  }
  if (!is_floating(output.dtype())) {
    const double bound = std::ldexp(1, 8 * static_cast<int>(size_of(output.dtype())));
    const double lowest = is_unsigned(output.dtype()) ? 0 : -bound / 2;
    for (double& value : x) {
      value = std::clamp(std::nearbyint(value), lowest, lowest + bound - 1);
    }
  }
  store(x, output);
}

void run_nearest(const Tensor& input, const std::vector<Resampling>& resamplings,
                 double extrapolation, const Tensor& output) {
  std::vector<std::vector<int64_t>> sources;
  for (const Resampling& resampling : resamplings) {
    std::vector<int64_t>& indices = sources.emplace_back(resampling.indices);
    for (std::size_t o = 0; o < resampling.outside.size(); ++o) {
      indices[o] = resampling.outside[o] ? -1 : indices[o];
    }
  }
  const Tensor background(output.dtype(), {});
  store(std::span(&extrapolation, 1), background);
  fill(output, background);
  select(input, sources, output);
}

}  // namespace

Resize::Resize(const Node& node)
    : mode(static_cast<Mode>(choice(node.attributes, "mode", {"nearest", "linear", "cubic"}))),
      coordinates(static_cast<Coordinates>(
          choice(node.attributes, "coordinate_transformation_mode",
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}))),
      rounding(static_cast<Rounding>(
          choice(node.attributes, "nearest_mode",
                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
      aspect(static_cast<Aspect>(choice(node.attributes, "keep_aspect_ratio_policy",
                                        {"stretch", "not_larger", "not_smaller"}))),
      axes(node.attributes.get<Shape>("axes", {})),
      cubic_coefficient(node.attributes.get<float>("cubic_coeff_a", -0.75F)),
      extrapolation(node.attributes.get<float>("extrapolation_value", 0)),
      exclude_outside(flag(node.attributes, "exclude_outside")),
      antialias(flag(node.attributes, "antialias")) {}

std::vector<Resampling> Resize::resamplings(const Arguments& inputs) const {
  std::vector<Resampling> result;
  for (const ResizedAxis& axis : resized_axes(*this, inputs)) {
    result.push_back(resampling_of(*this, axis));
  }
  return result;
}

Need Resize::need(std::size_t input) const {
  const bool ignored = input == 1 && coordinates != Coordinates::tf_crop_and_resize;
  return ignored ? Need::shape : data_then_parameters(input);
}

std::vector<TensorType> Resize::infer(const Arguments& inputs) const {
  if (mode != Mode::nearest) {
    expect_number(inputs[0]);
  }
  Shape shape;
  for (const ResizedAxis& axis : resized_axes(*this, inputs)) {
    shape.push_back(axis.output);
  }
  return one_output(inputs[0].dtype, std::move(shape));
}

void Resize::run(const Arguments& inputs, const Arguments& outputs) const {
  const auto kernel = mode == Mode::nearest ? run_nearest : run_interpolation;
  kernel(inputs[0].value, resamplings(inputs), extrapolation, outputs[0].value);
}

double Resize::flops(const Arguments& inputs, const Arguments& outputs) const {
  if (mode == Mode::nearest) {
    return 0;
  }
  double taps = 1;
  for (const ResizedAxis& axis : resized_axes(*this, inputs)) {
    taps *= static_cast<double>(tap_count(*this, axis));
  }
  return 2 * taps * static_cast<double>(outputs[0].size());
}

Family resize_operators() {
  return {{"Resize", 1, 4, 1, factory<Resize>}};
}

}  // namespace lamina
