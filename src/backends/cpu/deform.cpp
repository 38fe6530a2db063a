#include "backends/cpu/deform.h"

#include "backends/cpu/kernels/bilinear.h"

namespace lamina::cpu {
namespace {

bool takes_deformable(const Node& node, const Facts& facts) {
  if (!is_plain_float(node, facts)) {
    return false;
  }
  const DeformSizes sizes =
      operator_as<DeformOperator>(node)->sizes(ArgumentList(facts, node.inputs));
  const auto is_near = [](const WindowAxis& axis) {
    return axis.pad_begin + axis.input + axis.pad_end < kFarthestSample;
  };
  return sizes.axes == 2 && sizes.geometry.input_pixels() < kFarthestSample &&
         std::ranges::all_of(sizes.geometry.axes, is_near);
}

int64_t count_joined(const DeformSizes& sizes, int64_t lanes) {
  const int64_t narrower = std::min(sizes.group_inputs(), sizes.group_outputs());
  int64_t joined = std::max<int64_t>(lanes / narrower, 1);
  while (sizes.groups % joined != 0) {
    --joined;
  }
  return joined;
}

}  // namespace

Area deformable_area() {
  return {{
      Family{is_one_of<DeformConv>, takes_deformable, lower_deform_conv, true},
      Family{is_one_of<DeformConvFilterGradient>, takes_deformable, lower_deform_filter_gradient},
      Family{is_one_of<DeformConvDataGradients>, takes_deformable, lower_deform_data_gradients},
  }};
}

DeformWeight::DeformWeight(const DeformSizes& sizes, int64_t lanes)
    : groups(sizes.groups / count_joined(sizes, lanes)),
      group_inputs(sizes.inputs / groups),
      group_outputs(sizes.outputs / groups),
      taps(sizes.geometry.taps()),
      own_inputs_(sizes.group_inputs()),
      own_outputs_(sizes.group_outputs()) {}

DeformWeight::Line DeformWeight::output(int64_t channel) const {
  return {channel * own_inputs_ * taps, channel / own_outputs_};
}

DeformWeight::Line DeformWeight::input(int64_t channel, int64_t tap) const {
  return {channel % own_inputs_ * taps + tap, channel / own_inputs_};
}

void DeformWeight::pack(const Panels& panels, int64_t panel, const float* from,
                        FunctionRef<Line(int64_t)> row_of, FunctionRef<Line(int64_t)> column_of,
                        float* to) {
  // Five vectors of the widest kind.
  std::array<Line, 80> columns;
  const Range range = panels.columns({panel, 1});
  const int64_t width = panels.width(panel);
  for (int64_t index = 0; index < width; ++index) {
    columns[index] = index < range.count ? column_of(range.first + index) : Line{0, -1};
  }
  to += panels.offset(range.first);
  for (int64_t index = 0; index < panels.depth(); ++index) {
    const Line row = row_of(index);
    to = std::transform(columns.data(), columns.data() + width, to, [&](const Line& column) {
      return column.group == row.group ? from[row.offset + column.offset] : 0.F;
    });
  }
}

}  // namespace lamina::cpu
