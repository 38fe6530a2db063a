// The attributes and shape rules. The reference kernels are in deform_conv_kernels.cpp.
#include "ops/deform_conv.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {

DeformOperator::DeformOperator(const Node& node, std::size_t mask)
    : mask_input(mask),
      window(node.attributes),
      groups(within("group", node.attributes.get<int64_t>("group", 1), 1, 1 << 22)),
      declared_offset_groups(optional_integer(node.attributes, "offset_group")) {
  within("offset_group", declared_offset_groups.value_or(1), 1, 1 << 20);
  window.ceil_mode = false;
}

DeformSizes DeformOperator::sizes(const Arguments& inputs) const {
  const Shape& x = inputs[0].shape;
  const Shape weight = weight_shape(inputs);
  DeformSizes all{.geometry = window.forward(Sizes(x).subspan(2), Sizes(weight).subspan(2)),
                  .axes = std::ssize(x) - 2,
                  .batch = x[0],
                  .inputs = x[1],
                  .outputs = weight[0],
                  .groups = groups};
  const int64_t implied = inputs[2].shape[1] / (all.geometry.taps() * all.axes);
  all.offset_groups = declared_offset_groups.value_or(std::max<int64_t>(implied, 1));
  return all;
}

DeformSizes DeformOperator::checked_sizes(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  expect_floating(x);
  expect_same_types(inputs);
  expect_least_rank(inputs[1], 3);
  expect_rank(x, inputs[1].rank());
  expect_rank(inputs[2], x.rank());
  const Shape weight = weight_shape(inputs);
  if (weight[0] % groups != 0) {
    fail<InvalidInput>("the output channels of {} do not divide into {} groups", inputs[1].label(),
                       groups);
  }
  if (x.shape[1] != weight[1] * groups) {
    fail<InvalidInput>("the weight expects {} input channels but {} has {}", weight[1] * groups,
                       x.label(), x.shape[1]);
  }
  const DeformSizes all = sizes(inputs);
  expect_exact_shape(inputs[2], all.offset_shape());
  if (all.inputs % all.offset_groups != 0) {
    fail<InvalidInput>(
        "the channels of {} do not divide into {} groups of offsets; for one group, {} must have "
        "the shape {}",
        x.label(), all.offset_groups, inputs[2].label(),
        to_string(all.maps(all.geometry.taps() * all.axes)));
  }
  if (inputs.has(mask_input)) {
    expect_exact_shape(inputs[mask_input], all.mask_shape());
  }
  return all;
}

double DeformOperator::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  const DeformSizes all = sizes(inputs);
  return 2 * static_cast<double>(element_count(all.output_shape())) *
         static_cast<double>(all.group_inputs() * all.geometry.taps());
}

std::vector<TensorType> DeformConv::infer(const Arguments& inputs) const {
  const DeformSizes all = checked_sizes(inputs);
  if (inputs.has(3)) {
    expect_exact_shape(inputs[3], {all.outputs});
  }
  return one_output(inputs[0].dtype, all.output_shape());
}

DeformConvFilterGradient::DeformConvFilterGradient(const Node& node) : DeformOperator(node, 3) {
  if (window.kernel_shape.empty()) {
    throw InvalidModel("it needs the attribute \"kernel_shape\"");
  }
}

Shape DeformConvFilterGradient::weight_shape(const Arguments& inputs) const {
  if (inputs[0].shape[1] % groups != 0) {
    fail<InvalidInput>("the channels of {} do not divide into {} groups", inputs[0].label(),
                       groups);
  }
  Shape shape = window.kernel_shape;
  shape.insert(shape.begin(), {inputs[1].shape[1], inputs[0].shape[1] / groups});
  check_shape(shape);
  return shape;
}

std::vector<TensorType> DeformConvFilterGradient::infer(const Arguments& inputs) const {
  const DeformSizes all = checked_sizes(inputs);
  expect_exact_shape(inputs[1], all.output_shape());
  return {{inputs[0].dtype, weight_shape(inputs)}, {inputs[0].dtype, {all.outputs}}};
}

std::vector<TensorType> DeformConvDataGradients::infer(const Arguments& inputs) const {
  const DeformSizes all = checked_sizes(inputs);
  expect_exact_shape(inputs[3], all.output_shape());
  const DType dtype = inputs[0].dtype;
  return {{dtype, inputs[0].shape}, {dtype, all.offset_shape()}, {dtype, all.mask_shape()}};
}

Family deform_conv_operators() {
  return {
      {"DeformConv", 3, 5, 1, factory<DeformConv>},
      {"ai.lamina.DeformConvDataGradients", 4, 5, 3, factory<DeformConvDataGradients>},
      {"ai.lamina.DeformConvFilterGradient", 3, 4, 2, factory<DeformConvFilterGradient>},
  };
}

}  // namespace lamina
