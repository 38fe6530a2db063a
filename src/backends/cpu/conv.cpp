// Chooses the kernel for a convolution.

#include "backends/cpu/conv.h"

#include "backends/cpu/conv_weights.h"

namespace lamina::cpu {

bool takes_conv(const Node& node, const Facts& facts) {
  if (!is_plain_float(node, facts)) {
    return false;
  }
  // A transposed convolution is a plain one for each phase of its stride.
  constexpr int64_t kMostPhases = 4096;
  const Conv& op = *operator_as<Conv>(node);
  int64_t phases = 1;
  if (op.transposed) {
    for (const WindowAxis& axis : op.geometry(ArgumentList(facts, node.inputs)).axes) {
      phases *= std::min(axis.stride, kMostPhases + 1);
    }
  }
  return phases <= kMostPhases;
}

Finisher make_conv_finisher(Lowering& lowering, StepBuilder& step, const ConvProblem& problem) {
  const Node& node = problem.node;
  FinisherBuilder builder(lowering, step, Grid::of_pixels(lowering.fact(node.outputs[0]).shape));
  if (node.input(2) != kNoValue) {
    builder.then(Function::add, builder.operand_along(node.inputs[2], 1));
  }
  return std::move(builder).finish(node.epilogue, true);
}

ConvProblem describe_conv(const Lowering& lowering, const Node& node) {
  const Conv& op = *operator_as<Conv>(node);
  const Shape& input = lowering.fact(node.inputs[0]).shape;
  return {node,     op,       op.geometry(lowering.arguments(node)),
          input[0], input[1], lowering.fact(node.outputs[0]).shape[1],
          op.groups};
}

bool is_pixel_for_pixel(const Geometry& geometry) {
  return std::ranges::all_of(geometry.axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
  });
}

void lower_conv(Lowering& lowering, const Node& node) {
  ConvProblem problem = describe_conv(lowering, node);
  if (is_depthwise(problem)) {
    lower_depthwise_conv(lowering, problem);
    return;
  }
  if (const int tile = choose_winograd_tile(lowering.processor, problem)) {
    lower_winograd_conv(lowering, problem, tile);
    return;
  }
  if (is_pixel_for_pixel(problem.geometry)) {
    // All the pixels are then one line, which has the least bookkeeping.
    const int64_t pixels = problem.batch * problem.geometry.input_pixels();
    problem.geometry = {{{{}, {}, {.input = pixels, .output = pixels}}}};
    problem.batch = 1;
  }
  problem.groups = joined_groups(lowering, problem);
  lower_direct_conv(lowering, problem);
}

}  // namespace lamina::cpu
