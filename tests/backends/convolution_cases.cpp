#include <cmath>

#include "backends/cases.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

/// An empty list is the default. The channels are those of one group.
struct Convolution {
  int64_t inputs;
  int64_t outputs;
  /// The output has about this size, or for a transposed one the input.
  Shape size;
  Shape kernel;
  Shape strides;
  Shape dilations;
  int64_t groups = 1;
  bool transposed = false;
};

void add_convolution(TestModel& m, Convolution c) {
  const auto axes = std::ssize(c.size);
  c.strides.resize(axes, 1);
  c.dilations.resize(axes, 1);
  Shape shape{m.one_in(3) ? m.between(2, 3) : 1, c.inputs * c.groups};
  Shape pads(2 * axes);
  Shape output_padding(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t reach = (c.kernel[axis] - 1) * c.dilations[axis];
    const int64_t span = (c.size[axis] - 1) * c.strides[axis] + reach + 1;
    pads[axis] = m.between(0, std::min(reach + 1, span - 1));
    pads[axis + axes] = m.between(0, std::min(reach + 1, span - 1 - pads[axis]));
    const int64_t spare = m.between(0, c.strides[axis] - 1);
    output_padding[axis] = spare;
    shape.push_back(c.transposed ? c.size[axis] : span - pads[axis] - pads[axis + axes] + spare);
  }
  Attributes attributes{{"strides", c.strides}, {"dilations", c.dilations}, {"group", c.groups}};
  std::string x = m.input_in_any_layout(shape);
  if (!c.transposed && m.one_in(3)) {
    pads.insert(pads.begin() + axes, {0, 0});
    pads.insert(pads.begin(), {0, 0});
    const std::string mode = m.pick({"constant", "reflect", "edge", "wrap"});
    x = m.node("Pad", {x, m.integers(pads)}, {{"mode", mode}});
  } else if (m.one_in(8)) {
    attributes.set("auto_pad", std::string(m.pick({"SAME_UPPER", "SAME_LOWER"})));
  } else {
    attributes.set("pads", pads);
    if (c.transposed) {
      attributes.set("output_padding", output_padding);
    }
  }
  Shape weight_shape =
      c.transposed ? Shape{c.inputs * c.groups, c.outputs} : Shape{c.outputs * c.groups, c.inputs};
  weight_shape.insert(weight_shape.end(), c.kernel.begin(), c.kernel.end());
  const float scale = 3 / std::sqrt(static_cast<float>(c.inputs * element_count(c.kernel)));
  const Tensor weight = m.uniform(weight_shape, -scale, scale);
  Names inputs{x, m.one_in(5) ? m.input(weight) : m.constant(weight)};
  if (!m.one_in(4)) {
    const Shape bias{c.outputs * c.groups};
    inputs.push_back(m.one_in(5) ? m.input(bias) : m.constant(bias));
  }
  m.output(
      add_random_epilogue(m, m.node(c.transposed ? "ConvTranspose" : "Conv", inputs, attributes)));
}

/// Any window in one to three dimensions, over about this many outputs.
Convolution any_window(TestModel& m, int64_t inputs, int64_t outputs, int64_t pixels = 100) {
  const int64_t axes = m.pick({1, 2, 2, 2, 3});
  const auto side = static_cast<int64_t>(std::pow(pixels, 1.0 / static_cast<double>(axes)) + 1);
  return {inputs,
          outputs,
          m.sizes(axes, 1, side),
          m.sizes(axes, 1, axes == 3 ? 3 : 5),
          m.sizes(axes, 1, 3),
          m.sizes(axes, 1, m.pick({1, 1, 3}))};
}

void pointwise(TestModel& m) {
  add_convolution(
      m, {m.between(1, 70), m.between(1, 150), m.sizes(2, 1, 12), {1, 1}, m.sizes(2, 1, 2)});
}

void direct(TestModel& m) {
  add_convolution(m, any_window(m, m.between(14, 40), m.between(1, 90)));
}

/// Weights beyond the cache, and sums that are cut into slices.
void deep(TestModel& m) {
  const int64_t kernel = m.pick({1, 1, 2});
  add_convolution(
      m, {m.between(520, 900) / kernel, m.between(100, 350), m.sizes(2, 1, 4), {kernel, kernel}});
}

void few_outputs(TestModel& m) {
  add_convolution(m, any_window(m, 16 * m.between(1, 4), m.between(1, 9)));
}

void first_layer(TestModel& m) {
  add_convolution(m, any_window(m, m.between(1, 4), m.between(1, 70), 600));
}

void grouped(TestModel& m) {
  Convolution c = any_window(m, m.between(1, 18), m.between(1, 20));
  c.groups = m.between(2, 5);
  add_convolution(m, c);
}

/// Groups too narrow to fill a vector, which a backend may join.
void narrow_groups(TestModel& m) {
  Convolution c = any_window(m, m.between(1, 4), m.between(1, 4), 40);
  c.groups = m.pick({4, 6, 7, 16, 24});
  c.transposed = m.one_in(3);
  add_convolution(m, c);
}

void depthwise(TestModel& m) {
  Convolution c = any_window(m, 1, 1, 300);
  if (!m.one_in(3)) {
    c.kernel.back() = m.pick({3, 5, 7});
    c.strides.back() = m.between(1, 2);
    c.dilations.back() = 1;
  }
  c.groups = m.one_in(10) ? m.between(500, 1100) : m.between(2, 70);
  add_convolution(m, c);
}

void transposed(TestModel& m) {
  Convolution c = any_window(m, m.pick({1, 5, 16, 37}), m.between(1, 40), 40);
  c.groups = m.pick({1, 1, 3});
  c.transposed = true;
  add_convolution(m, c);
}

template <int kTile>
void winograd(TestModel& m) {
  // A map of a few tiles is cheapest with small ones, whose weights are the fewest.
  const Shape size = kTile == 2   ? m.sizes(2, 4, 8)
                     : kTile == 4 ? m.sizes(2, 11, 16)
                                  : m.sizes(2, 22, 30);
  add_convolution(m, {m.between(40, 70), m.between(40, kTile == 6 ? 70 : 170), size, {3, 3}});
}

}  // namespace

std::vector<Case> convolution_cases() {
  return {
      {"pointwise", pointwise, "conv_pointwise"},
      {"direct", direct, "conv_direct"},
      {"deep", deep, "conv_pointwise"},
      {"few_outputs", few_outputs, "conv_direct"},
      {"first_layer", first_layer, "conv_first_layer"},
      {"grouped", grouped, "conv_grouped"},
      {"narrow_groups", narrow_groups, "conv_grouped"},
      {"depthwise", depthwise, "conv_depthwise"},
      {"transposed", transposed, "conv_transposed"},
      {"winograd_2", winograd<2>, "conv_winograd_2x2"},
      {"winograd_4", winograd<4>, "conv_winograd_4x4"},
      {"winograd_6", winograd<6>, "conv_winograd_6x6"},
  };
}

}  // namespace lamina::test
