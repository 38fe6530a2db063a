// Reductions, Softmax and normalisations, each as a fold.

#include <algorithm>

#include "backends/gpu/lowerings/fold.h"
#include "ops/checks.h"
#include "ops/normalization.h"
#include "ops/reduce.h"

namespace lamina::gpu {
namespace {

using Method = Fold::Method;

struct Recipe {
  Method method;
  std::string_view term;
  std::string_view summary;
};

/// In the order of `Reduce::Kind`.
constexpr std::array<Recipe, 10> kReductions = {{
    {Method::sum, "x", "state.value"},
    {Method::sum, "x", "state.value / term_count"},
    {Method::largest, "x", "state.value"},
    {Method::smallest, "x", "state.value"},
    {Method::product, "x", "state.value"},
    {Method::sum, "absolutes(x)", "state.value"},
    {Method::sum, "x * x", "roots(state.value)"},
    {Method::sum, "x * x", "state.value"},
    {Method::sum, "x", "logarithms(state.value)"},
    {Method::exponentials, "x", "log_sum_exps(state)"},
}};

constexpr std::string_view kInverseDeviation =
    "splat(1.0f) / roots(state.spread / term_count + splat(epsilon))";

constexpr std::string_view kStandardized = "(x - state.value) * summary";

void lower_reduce(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Reduce& op = *operator_as<Reduce>(node);
  const Recipe& recipe = kReductions[static_cast<size_t>(op.kind)];
  Fold fold(lowering, step, node.inputs[0], op.reduced_axes(lowering.arguments(node)),
            recipe.method, recipe.term);
  fold.summarize(node.outputs[0], recipe.summary, step.tail(node));
  step.finish("reduce");
}

void lower_softmax(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Softmax& op = *operator_as<Softmax>(node);
  Fold fold(lowering, step, node.inputs[0], op.summed_axes(lowering.arguments(node)),
            Method::exponentials);
  fold.apply(
      node.outputs[0],
      op.logarithm ? "log_sums(state)" : "splat(1.0f) / (state.spread + splat(1.0f))",
      op.logarithm ? "shifted(x, state) - summary" : "exponentials(shifted(x, state)) * summary",
      step.tail(node));
  step.finish("softmax");
}

bool takes_normalization(const Node& node, const Facts& facts) {
  const auto is_float = [&](ValueId id) { return facts[id].dtype == DType::float32; };
  return std::ranges::all_of(node.reads(), is_float) && facts[node.inputs[0]].size() > 0;
}

std::vector<bool> axes_from(int64_t first, const Fact& x) {
  std::vector<bool> folded(x.shape.size(), true);
  std::fill_n(folded.begin(), first, false);
  return folded;
}

/// The node's own tail, after its scale and any bias.
Tail scaled_tail(Lowering& lowering, StepWriter& step, const Node& node) {
  const Shape& shape = lowering.fact(node.inputs[0]).shape;
  const bool is_by_channel = is_one_of<InstanceNormalization, GroupNormalization>(node);
  Epilogue head;
  std::vector<Array> operands;
  Source value = Source::result();
  for (const size_t input : {1, 2}) {
    if (const ValueId id = node.input(input); id != kNoValue) {
      value = head.emit(input == 1 ? Function::multiply : Function::add, value,
                        Source::operand(operands.size()));
      operands.push_back(is_by_channel ? by_channel(step.read(id), shape.size())
                                       : step.stretched(id, shape));
    }
  }
  Tail tail = step.tail(node);
  tail.prepend(head, operands);
  return tail;
}

void standardize(Lowering& lowering, const Node& node, int64_t first_axis, float epsilon,
                 const char* kernel) {
  StepWriter step(lowering, node);
  Fold fold(lowering, step, node.inputs[0], axes_from(first_axis, lowering.fact(node.inputs[0])),
            Method::moments);
  fold.epsilon = epsilon;
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    const ValueId id = node.outputs[output];
    if (id != kNoValue && output == 0) {
      fold.apply(id, kInverseDeviation, kStandardized, scaled_tail(lowering, step, node));
    } else if (id != kNoValue) {
      fold.summarize(id, output == 1 ? "pivot + state.value" : kInverseDeviation, {});
    }
  }
  step.finish(kernel);
}

void lower_instance_normalization(Lowering& lowering, const Node& node) {
  standardize(lowering, node, 2, operator_as<InstanceNormalization>(node)->epsilon,
              "instance_normalization");
}

/// The channels are walked as two axes: the group, and the channel within it.
void lower_group_normalization(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const GroupNormalization& op = *operator_as<GroupNormalization>(node);
  Shape shape = lowering.fact(node.inputs[0]).shape;
  const size_t rank = shape.size();
  const int64_t members = shape[1] / op.groups;
  const auto split = [&](Array array) {
    array.strides.insert(array.strides.begin() + 1, array.strides[1] * members);
    return array;
  };
  // No quad of the result may span two groups.
  const Layout layout = members % kLanes == 0 ? Layout::pixels(rank)
                        : rank > 2            ? Layout::plain(rank)
                                              : Layout{row_major(rank), kNoAxis};
  Layout walked{row_major(rank + 1), layout.lane_axis == kNoAxis ? kNoAxis : layout.lane_axis + 1};
  std::erase(walked.row_axes, walked.lane_axis);
  shape[1] = members;
  shape.insert(shape.begin() + 1, op.groups);
  std::vector<bool> folded(rank + 1, true);
  folded[0] = folded[1] = false;
  Fold fold(lowering, step, shape, split(step.read(node.inputs[0])), walked, folded,
            Method::moments);
  fold.epsilon = op.epsilon;
  Tail tail = scaled_tail(lowering, step, node);
  std::ranges::transform(tail.operands, tail.operands.begin(), split);
  fold.apply(split(step.write(node.outputs[0], lowering.allocate(node.outputs[0], layout))),
             kInverseDeviation, kStandardized, tail);
  step.finish("group_normalization");
}

void lower_layer_normalization(Lowering& lowering, const Node& node) {
  const LayerNormalization& op = *operator_as<LayerNormalization>(node);
  standardize(lowering, node, resolve_axis(op.axis, lowering.fact(node.inputs[0])), op.epsilon,
              "layer_normalization");
}

void lower_rms_normalization(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const RmsNormalization& op = *operator_as<RmsNormalization>(node);
  const Fact& x = lowering.fact(node.inputs[0]);
  Fold fold(lowering, step, node.inputs[0], axes_from(resolve_axis(op.axis, x), x), Method::sum,
            "x * x");
  fold.epsilon = op.epsilon;
  fold.apply(node.outputs[0], "splat(1.0f) / roots(state.value / term_count + splat(epsilon))",
             "x * summary", scaled_tail(lowering, step, node));
  step.finish("rms_normalization");
}

}  // namespace

std::vector<Family> fold_families() {
  return {
      {is_one_of<Reduce>, takes_floats, lower_reduce, true},
      {is_one_of<Softmax>, takes_floats, lower_softmax, true},
      {is_one_of<InstanceNormalization>, takes_normalization, lower_instance_normalization, true},
      {is_one_of<GroupNormalization>, takes_normalization, lower_group_normalization, true},
      {is_one_of<LayerNormalization>, takes_normalization, lower_layer_normalization, true},
      {is_one_of<RmsNormalization>, takes_normalization, lower_rms_normalization, true},
  };
}

}  // namespace lamina::gpu
