#include <cmath>

#include "backends/cases.h"
#include "base/elements.h"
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
  /// Of a leaky ReLU before it.
  float slope = 1;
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
  if (c.slope != 1) {
    x = m.node("LeakyRelu", {x}, {{"alpha", c.slope}});
  }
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

/// The planes under the kernel are further channels.
void winograd_volume(TestModel& m) {
  const int64_t side = m.between(10, 12);
  add_convolution(m, {m.between(20, 40),
                      m.between(40, 70),
                      {m.between(2, 4), side, side},
                      {m.between(1, 3), 3, 3},
                      {m.between(1, 2), 1, 1},
                      {m.between(1, 2), 1, 1}});
}

/// Kernels of one strand and of many, with gaps from either stride or dilation.
void long_line(TestModel& m) {
  Convolution c{m.between(17, 40), m.between(30, 80), {m.between(60, 200)}, {m.between(2, 13)}};
  Shape& spacing = m.one_in(3) ? c.strides : c.dilations;
  spacing.push_back(m.pick({1, 2, 3, 7}));
  c.groups = m.pick({1, 1, 2});
  add_convolution(m, c);
}

/// A kernel may apply some slopes as it reads.
void activated(TestModel& m) {
  const int64_t axes = m.between(1, 2);
  Convolution c{m.between(17, 40), m.between(30, 60), m.sizes(axes, 14, axes == 1 ? 150 : 18),
                m.sizes(axes, 4, 5)};
  c.transposed = m.one_in(3);
  c.slope = m.pick({0.1F, 0.2F, 0.9F, 0.F, -0.5F, 2.F});
  add_convolution(m, c);
}

/// On few channels, whose strands lie side by side.
void long_first_layer(TestModel& m) {
  const int64_t stride = m.between(1, 4);
  add_convolution(m, {m.between(1, 3),
                      m.between(60, 90),
                      {m.between(200, 400)},
                      {stride * m.between(15, 40) + m.between(0, 1)},
                      {stride}});
}

/// A kernel that is long along any one of two or three axes.
void long_axis(TestModel& m) {
  const int64_t axes = m.between(2, 3);
  Convolution c{m.between(16, 24),   m.between(48, 70),   m.sizes(axes, 2, axes == 2 ? 6 : 3),
                m.sizes(axes, 1, 2), m.sizes(axes, 1, 2), m.sizes(axes, 1, 2)};
  const int64_t axis = m.between(0, axes - 1);
  c.size[axis] = m.between(10, 24);
  c.kernel[axis] = m.between(3, 7);
  c.strides[axis] = 1;
  add_convolution(m, c);
}

void transposed_line(TestModel& m) {
  const int64_t stride = m.between(1, 5);
  Convolution c{m.between(40, 70),
                m.between(17, 70),
                {m.between(60, 130)},
                {stride * m.between(2, 4) - m.between(0, 1)},
                {stride}};
  c.groups = m.pick({1, 1, 2});
  c.transposed = true;
  add_convolution(m, c);
}

/// Kernels that are wide as well as tall, so that neighbouring tiles read the same pixels.
void wide_window(TestModel& m) {
  const int64_t axes = m.pick({2, 2, 2, 3});
  Convolution c{m.pick({3, 5, 16, 21}), m.between(30, 70), m.sizes(axes, 1, 2), m.sizes(axes, 1, 2),
                m.sizes(axes, 1, 2)};
  for (const int64_t axis : {m.between(0, axes - 2), axes - 1}) {
    c.size[axis] = m.pick({7, 8, 14, 16, 27});
    c.kernel[axis] = m.between(4, 7);
  }
  c.size.back() = m.one_in(4) ? m.between(1, 5) : c.size.back();
  c.groups = m.pick({1, 1, 1, 2});
  add_convolution(m, c);
}

/// As in the last layer of a network that makes pictures.
void wide_to_few(TestModel& m) {
  Convolution c{16 * m.between(1, 3), m.between(1, 4), m.sizes(2, 14, 40), m.sizes(2, 5, 11)};
  c.groups = m.pick({1, 1, 2});
  add_convolution(m, c);
}

void transposed_window(TestModel& m) {
  const int64_t axes = m.pick({2, 2, 2, 3});
  Convolution c{m.between(30, 50), m.between(17, 40), m.sizes(axes, 1, 2), m.sizes(axes, 1, 3),
                m.sizes(axes, 1, 2)};
  for (const int64_t axis : {m.between(0, axes - 2), axes - 1}) {
    c.size[axis] = m.between(5, 16);
    c.strides[axis] = m.between(1, 3);
    c.kernel[axis] = c.strides[axis] * m.between(2, 3) - (m.one_in(4) ? 1 : 0);
  }
  c.groups = m.pick({1, 1, 2});
  c.transposed = true;
  add_convolution(m, c);
}

void transposed_to_few(TestModel& m) {
  Convolution c = any_window(m, m.between(10, 40), m.between(1, 3), m.pick({40, 400}));
  c.dilations = {};
  c.transposed = true;
  if (c.size.size() == 1) {
    c.strides = {m.between(2, 40)};
    c.kernel = {m.between(1, 100)};
  }
  add_convolution(m, c);
}

void long_depthwise(TestModel& m) {
  add_convolution(m, {1, 1, {m.between(1, 60)}, {m.between(6, 40)}, {}, {}, m.between(16, 70)});
}

/// Lines with several outputs for each phase of the dilation.
void dilated_depthwise(TestModel& m) {
  const int64_t dilation = m.pick({2, 2, 3, 5, 17});
  const int64_t width = dilation * m.between(5, 12) + m.between(0, dilation - 1);
  add_convolution(m, {1,
                      1,
                      {m.between(1, 3), width},
                      {m.between(1, 3), m.between(2, 8)},
                      {},
                      {m.between(1, 2), dilation},
                      m.pick({16, 21, 40, 300})});
}

/// Long lines, and channels too few for vectors.
void planar(TestModel& m) {
  Convolution c = any_window(m, m.between(1, 3), m.pick({1, 1, 2, 3, 9}), 20);
  c.size.back() = m.between(20, c.size.size() == 1 ? 9000 : 200);
  c.groups = m.pick({1, 1, 3});
  add_convolution(m, c);
}

/// A window over an input of any layout, whose lines are `width` outputs long.
std::pair<std::string, Attributes> draw_pool(TestModel& m, int64_t channels, int64_t width) {
  const int64_t axes = m.between(1, 3);
  const Shape kernel = m.sizes(axes, 1, 4);
  const Shape strides = m.sizes(axes, 1, 3);
  const Shape dilations = m.sizes(axes, 1, 2);
  const Shape pads = m.sizes(2 * axes, 0, 2);
  Shape shape{m.between(1, 2), channels};
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t outputs = axis + 1 == axes ? width : m.between(1, 4);
    shape.push_back(outputs * strides[axis] + (kernel[axis] - 1) * dilations[axis]);
  }
  return {m.input_in_any_layout(shape),
          {{"kernel_shape", kernel},
           {"strides", strides},
           {"dilations", dilations},
           {"pads", pads},
           {"ceil_mode", m.between(0, 1)}}};
}

void planar_pool(TestModel& m) {
  auto [x, attributes] = draw_pool(m, m.pick({1, 2, 5}), m.pick({12, 37, 300}));
  m.output(m.node("MaxPool", {x}, attributes));
  attributes.set("count_include_pad", m.between(0, 1));
  m.output(m.node("AveragePool", {x}, attributes));
}

void pool_with_indices(TestModel& m) {
  auto [x, attributes] = draw_pool(m, m.between(1, 40), m.between(1, 12));
  attributes.set("storage_order", m.between(0, 1));
  // Ties, and logarithms that are minus infinity or NaN.
  x = m.one_in(2) ? x : m.node("Round", {x});
  x = m.one_in(4) ? m.node("Log", {m.node("Round", {x})}) : x;
  const Names results = m.nodes("MaxPool", {x}, 2, attributes);
  if (!m.one_in(4)) {
    m.output(results[0]);
  }
  m.output(m.one_in(2) ? results[1] : m.node("Flatten", {results[1]}));
}

void unpool(TestModel& m) {
  const int64_t axes = m.between(1, 3);
  Shape shape = m.sizes(axes + 2, 3, axes == 1 ? 200 : 9);
  shape[0] = m.between(1, 2);
  shape[1] = m.between(1, 40);
  const Attributes attributes{{"kernel_shape", m.sizes(axes, 1, 3)},
                              {"strides", m.sizes(axes, 1, 2)}};
  Names inputs = m.nodes("MaxPool", {m.input_in_any_layout(shape)}, 2, attributes);
  const Shape pooled = m.shape_of(inputs[0]);
  // Where windows share a maximum, it then matters which value comes last.
  inputs[0] = m.input_in_any_layout(pooled);
  if (m.one_in(3)) {
    const Shape anywhere = m.sizes(element_count(pooled), 0, element_count(shape) - 1);
    inputs[1] = m.input(make_tensor(pooled, anywhere));
  }
  inputs.push_back(m.integers(shape));
  const std::string y = m.node("MaxUnpool", inputs, attributes);
  m.output(m.one_in(2) ? y : m.node("Neg", {y}));
}

/// Boxes may be inverted, far larger than the map, or outside it.
void roi_align(TestModel& m) {
  const Shape shape{m.between(1, 3), m.between(1, 70), m.between(1, 30), m.between(1, 30)};
  const int64_t boxes = m.between(1, 9);
  const float reach = m.pick({10.F, 40.F, 300.F});
  const std::string images = m.input(make_tensor({boxes}, m.sizes(boxes, 0, shape[0] - 1)));
  const std::string y = m.node(
      "RoiAlign",
      {m.input_in_any_layout(shape), m.input(m.uniform({boxes, 4}, -reach / 8, reach)), images},
      {{"output_height", m.between(1, 7)},
       {"output_width", m.between(1, 7)},
       {"sampling_ratio", m.between(0, 4)},
       {"spatial_scale", m.pick({1.F, 0.25F})},
       {"coordinate_transformation_mode",
        std::string(m.pick({"half_pixel", "output_half_pixel"}))}});
  m.output(m.one_in(2) ? y : m.node("Flatten", {y}));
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
      {"winograd_volume", winograd_volume, "conv_winograd_4x4", 2},
      {"long_line", long_line, "conv_winograd_12"},
      {"activated", activated, "conv_winograd_12", 2},
      {"long_first_layer", long_first_layer, "conv_winograd_12", 2},
      {"long_axis", long_axis, "conv_winograd_8"},
      {"transposed_line", transposed_line, "conv_winograd_8"},
      {"wide_window", wide_window, "conv_winograd_12", 2},
      {"wide_to_few", wide_to_few, "conv_winograd_12", 2},
      {"transposed_window", transposed_window, "conv_winograd_8", 2},
      {"transposed_to_few", transposed_to_few, "conv_shuffled"},
      {"long_depthwise", long_depthwise, "conv_depthwise"},
      {"dilated_depthwise", dilated_depthwise, "conv_depthwise", 2},
      {"planar", planar, "conv_planar"},
      {"planar_pool", planar_pool, "average_pool_planar"},
      {"pool_with_indices", pool_with_indices, "max_pool_with_indices"},
      {"unpool", unpool, "max_unpool"},
      {"roi_align", roi_align, "roi_align"},
  };
}

}  // namespace lamina::test
