// Chooses the kernel for a convolution.

#include "backends/cpu/conv.h"

#include <charconv>
#include <cmath>

#include "backends/cpu/panels.h"

namespace lamina::cpu {

bool takes_conv(const Node& node, const Facts& facts) {
  if (!is_plain_float(node, facts)) {
    return false;
  }
  // A transposed convolution is a plain one for each phase of its stride.
  constexpr int64_t kMostPhases = 4096;
  const Conv& op = *operator_as<Conv>(node);
  int64_t phases = 1;
  for (const int64_t stride : op.transposed ? Sizes(op.window.strides) : Sizes()) {
    phases *= std::min(stride, kMostPhases + 1);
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

std::optional<Address> read_bias(Lowering& lowering, StepBuilder& step,
                                 const ConvProblem& problem) {
  const ValueId id = problem.node.input(2);
  return id != kNoValue ? std::optional(step.read(id, lowering.builder.dense(id))) : std::nullopt;
}

std::string packing_form(std::string_view kind, std::initializer_list<int64_t> numbers) {
  std::string form(kind);
  for (const int64_t number : numbers) {
    std::array<char, 24> digits{' '};
    form.append(digits.data(), std::to_chars(&digits[1], &digits.back(), number).ptr);
  }
  return form;
}

ConvProblem describe_conv(const Lowering& lowering, const Node& node) {
  const Conv& op = *operator_as<Conv>(node);
  const Shape& input = lowering.fact(node.inputs[0]).shape;
  return {.node = node,
          .op = op,
          .geometry = op.geometry(lowering.arguments(node)),
          .batch = input[0],
          .inputs = input[1],
          .outputs = lowering.fact(node.outputs[0]).shape[1],
          .groups = op.groups,
          .data = node.inputs[0]};
}

bool is_identity(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
}

bool is_pixel_for_pixel(const Geometry& geometry) {
  return std::ranges::all_of(geometry.axes, is_identity);
}

int64_t count_phases(const Geometry& transposed) {
  return transposed.depth().stride * transposed.height().stride * transposed.width().stride;
}

double product_cycles(const Lowering& lowering, const ConvProblem& problem, int64_t matrices,
                      int64_t rows, int64_t depth, int64_t columns) {
  constexpr double kPackingCycles = 1.3;
  const bool is_constant =
      static_cast<bool>(lowering.builder.graph().values[problem.node.inputs[1]].constant);
  const double floats = static_cast<double>(matrices) * static_cast<double>(depth) *
                        static_cast<double>(round_up(columns, lowering.kernels.lanes));
  return panel_cycles(lowering.kernels, matrices, rows, depth, columns) +
         (is_constant ? 0 : floats * kPackingCycles);
}

ConvChoice choose_for_pixels(const Lowering& lowering, const ConvProblem& problem) {
  ConvChoice best;
  if (is_depthwise(problem)) {
    offer_depthwise(lowering, problem, best);
  } else {
    offer_direct(lowering, problem, best);
    offer_shuffled(lowering, problem, best);
    offer_winograd(lowering, problem, best);
    offer_toom_cook(lowering, problem, best);
    offer_staged(lowering, problem, best);
  }
  return best;
}

namespace {

ConvChoice choose_conv(const Lowering& lowering, const ConvProblem& problem) {
  ConvChoice choice = choose_for_pixels(lowering, problem);
  // Other nodes may count on a product in bfloat16.
  if (choice.lower != lower_staged_conv ||
      (lowering.processor.bfloat16 == nullptr && !stages_always())) {
    offer_planar(lowering, problem, choice);
  }
  return choice;
}

/// Whether the node is just a leaky ReLU that gives the greater of x and x times its slope.
bool is_plain_leaky_relu(const Node& node) {
  const Epilogue& chain = node.epilogue;
  if (operator_as<Load>(node) == nullptr || chain.code.size() != 1 ||
      chain.code[0].function != Function::leaky_relu) {
    return false;
  }
  const auto& [x, slope, unused] = chain.code[0].arguments;
  return x == Source::operand(0) && slope.kind == Source::Kind::immediate &&
         std::isnormal(slope.value) && slope.value > 0 && slope.value < 1;
}

ConvProblem describe_activated(const Lowering& lowering, const Node& activation, const Node& node) {
  ConvProblem problem = describe_conv(lowering, node);
  problem.data = activation.epilogue.operands[0];
  problem.activation = &activation;
  problem.input_slope = activation.epilogue.code[0].arguments[1].value;
  return problem;
}

}  // namespace

void lower_conv(Lowering& lowering, const Node& node) {
  const ConvProblem problem = describe_conv(lowering, node);
  const ConvChoice choice = choose_conv(lowering, problem);
  choice.lower(lowering, problem, choice.variant);
}

bool feeds_only(const Uses& uses, const Node& first, const Node& second) {
  const ValueId id = first.outputs[0];
  return second.input(0) == id && uses.sole_reader(id) != Uses::kNone &&
         std::ranges::count(second.reads(), id) == 1;
}

bool is_activated_conv(const Lowering& lowering, std::span<const Node* const> next) {
  return next.size() >= 2 && operator_as<Conv>(*next[1]) != nullptr &&
         is_plain_leaky_relu(*next[0]) && feeds_only(lowering.builder.uses(), *next[0], *next[1]) &&
         lowering.fact(next[0]->epilogue.operands[0]).shape ==
             lowering.fact(next[0]->outputs[0]).shape &&
         choose_conv(lowering, describe_activated(lowering, *next[0], *next[1])).lower ==
             lower_toom_cook_conv;
}

void lower_activated_conv(Lowering& lowering, const Node& activation, const Node& node) {
  const ConvProblem problem = describe_activated(lowering, activation, node);
  lower_toom_cook_conv(lowering, problem, choose_conv(lowering, problem).variant);
}

}  // namespace lamina::cpu
