#include <limits>

#include "base/elements.h"
#include "ops/reduce.h"
#include "ops/registry.h"
#include "passes/spelling.h"
#include "passes/typed.h"

namespace lamina {
namespace {

ValueId spell_lp_normalization(const Node& node, Spelling& nodes) {
  const auto number = [&](float value) { return nodes.constant(make_tensor<float>({}, {value})); };
  const ValueId axes =
      nodes.constant(make_tensor<int64_t>({1}, {node.attributes.get<int64_t>("axis", -1)}));
  const ValueId norm = nodes.add(
      node.attributes.get<int64_t>("p", 2) == 1 ? "ReduceL1" : "ReduceL2", {node.inputs[0], axes});
  // Zeros stay zeros.
  const ValueId is_zero = nodes.add("Equal", {norm, number(0)});
  return nodes.add("Div", {node.inputs[0], nodes.add("Where", {is_zero, number(1), norm})});
}

ValueId spell_log_sum_exp(const Node& node, const Reduce& op, Spelling& nodes) {
  const auto reduce = [&](const char* type, ValueId data, bool keep_axes) {
    Attributes attributes = node.attributes;
    attributes.set("keepdims", int64_t{keep_axes});
    return nodes.add(type, {data, node.input(1)}, std::move(attributes));
  };
  // An infinite shift would make NaN of an infinite result.
  constexpr float kMost = std::numeric_limits<float>::max();
  const ValueId largest = reduce("ReduceMax", node.inputs[0], true);
  const ValueId shift =
      nodes.add("Clip", {largest, nodes.constant(make_tensor<float>({}, {-kMost})),
                         nodes.constant(make_tensor<float>({}, {kMost}))});
  const ValueId powers = nodes.add("Exp", {nodes.add("Sub", {node.inputs[0], shift})});
  const ValueId result = nodes.add("Add", {reduce("ReduceLogSum", powers, true), shift});
  return op.keep_axes ? result : reduce("ReduceMax", result, false);
}

}  // namespace

void expand_reductions(Graph& graph, const PassContext& context) {
  spell_nodes(graph, [&](const Node& node, Spelling& nodes) {
    const auto* reduce = operator_as<Reduce>(node);
    const bool is_log_sum_exp = reduce != nullptr && reduce->kind == Reduce::Kind::log_sum_exp;
    if ((!is_log_sum_exp && node.type != "LpNormalization") ||
        context.facts[node.inputs[0]].dtype != DType::float32 || !context.owns(node)) {
      return kNoValue;
    }
    return is_log_sum_exp ? spell_log_sum_exp(node, *reduce, nodes)
                          : spell_lp_normalization(node, nodes);
  });
}

}  // namespace lamina
