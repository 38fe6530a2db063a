// Deformable convolution and its gradients.

#include <algorithm>
#include <cmath>

#include "backends/cases.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

/// They are exact in float16, since their gradient jumps where rounding could change the cell.
std::string any_offsets(TestModel& m, Shape shape) {
  const bool channels_last = m.one_in(2);
  if (channels_last) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  const float reach = m.pick({1.F, 2.F, 8.F});
  const Tensor values = m.uniform(shape, -reach, reach);
  for (float& value : std::span(values.data<float>(), values.size())) {
    value = std::round(value * 32) / 32;
  }
  const std::string name = m.input(values);
  return channels_last ? m.node("Transpose", {name}, {{"perm", Shape{0, 3, 1, 2}}}) : name;
}

/// Draws a layer, and the inputs that the three operators have in common.
struct Deformable {
  explicit Deformable(TestModel& m) {
    const bool is_wide = m.one_in(4);
    const int64_t groups = is_wide ? m.between(1, 2) : m.pick({1, 1, 2, 3, 8});
    const int64_t inputs = is_wide ? m.between(40, 90) : m.pick({1, 2, 3, 4, 6, 8, 12, 17});
    const int64_t outputs = is_wide ? m.between(1, 100) : m.pick({1, 2, 4, 5, 8, 19});
    int64_t offset_groups = m.pick({1, 1, 2, 3, 4, 6});
    while (groups * inputs % offset_groups != 0) {
      --offset_groups;
    }
    const Shape kernel = m.sizes(2, 1, is_wide ? 3 : 4);
    const Shape strides = m.sizes(2, 1, 3);
    const Shape dilations = m.sizes(2, 1, 3);
    const int64_t batch = m.pick({1, 1, 2, 3});
    Shape shape{batch, groups * inputs};
    Shape pads(4);
    result = {batch, groups * outputs};
    for (size_t axis = 0; axis < 2; ++axis) {
      result.push_back(m.between(1, is_wide ? 5 : 11));
      const int64_t span =
          (result.back() - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
      pads[axis] = m.between(0, std::min<int64_t>(3, span - 1));
      pads[axis + 2] = m.between(0, std::min<int64_t>(3, span - 1 - pads[axis]));
      shape.push_back(span - pads[axis] - pads[axis + 2]);
    }
    attributes = {{"kernel_shape", kernel},
                  {"strides", strides},
                  {"dilations", dilations},
                  {"pads", pads},
                  {"group", groups}};
    if (m.one_in(2)) {
      attributes.set("offset_group", offset_groups);
    }
    x = m.input_in_any_layout(shape);
    const int64_t planes = offset_groups * element_count(kernel);
    offsets = any_offsets(m, {batch, 2 * planes, result[2], result[3]});
    if (!m.one_in(3)) {
      mask = m.input_in_any_layout({batch, planes, result[2], result[3]});
    }
    const float scale = 3 / std::sqrt(static_cast<float>(inputs * element_count(kernel)));
    weights = m.uniform({groups * outputs, inputs, kernel[0], kernel[1]}, -scale, scale);
  }

  std::string weight(TestModel& m) const {
    return m.one_in(3) ? m.input(weights) : m.constant(weights);
  }

  Attributes attributes;
  Shape result;
  Tensor weights;
  std::string x;
  std::string offsets;
  std::string mask;
};

void output_some(TestModel& m, const Names& gradients) {
  const int64_t all = (1 << gradients.size()) - 1;
  const int64_t chosen = m.one_in(2) ? all : m.between(1, all);
  for (size_t index = 0; index < gradients.size(); ++index) {
    if ((chosen >> index & 1) != 0) {
      m.output(gradients[index]);
    }
  }
}

void deformable(TestModel& m) {
  const Deformable d(m);
  const Shape channels{d.result[1]};
  const std::string bias = m.one_in(4)   ? ""
                           : m.one_in(4) ? m.input(channels)
                                         : m.constant(channels);
  std::string y = m.node("DeformConv", {d.x, d.weight(m), d.offsets, bias, d.mask}, d.attributes);
  if (m.one_in(4)) {
    y = m.node("BatchNormalization", {y, m.constant(channels), m.constant(channels),
                                      m.constant(channels), m.constant(m.uniform(channels, 1, 2))});
  }
  y = add_random_epilogue(m, y);
  // A result that the caller does not get has another layout.
  m.output(m.one_in(2) ? y : m.node("Transpose", {y}, {{"perm", Shape{0, 2, 3, 1}}}));
}

void deformable_gradients(TestModel& m) {
  const Deformable d(m);
  const std::string gradient = m.input_in_any_layout(d.result);
  output_some(m, m.one_in(2)
                     ? m.nodes("ai.lamina.DeformConvFilterGradient",
                               {d.x, gradient, d.offsets, d.mask}, 2, d.attributes)
                     : m.nodes("ai.lamina.DeformConvDataGradients",
                               {d.x, d.weight(m), d.offsets, gradient, d.mask}, 3, d.attributes));
}

}  // namespace

std::vector<Case> deformable_cases() {
  return {
      {"deformable", deformable, "deform_conv"},
      {"deformable_gradients", deformable_gradients, "deform_conv_data_gradients"},
  };
}

}  // namespace lamina::test
