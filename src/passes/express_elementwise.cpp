#include <algorithm>

#include "base/elements.h"
#include "ops/elementwise.h"
#include "ops/registry.h"
#include "passes/channel_affine.h"
#include "passes/passes.h"

namespace lamina {
namespace {

/// A constant of one element needs no tensor, unless it alone gives the result its rank.
bool is_immediate(const Graph& graph, const Node& node, const Facts& facts, ValueId id) {
  const int64_t rank = facts[node.outputs[0]].rank();
  const auto gives_rank = [&](ValueId other) {
    return other != kNoValue && !graph.constant(other) && facts[other].rank() == rank;
  };
  return graph.constant(id).size() == 1 &&
         (facts[id].rank() < rank || std::ranges::any_of(node.inputs, gives_rank));
}

std::optional<ChannelAffine> affine_of(const Graph& graph, const Node& node, const Facts& facts) {
  const ValueId data = node.input(0);
  if (data == kNoValue || facts[data].rank() < 2) {
    return std::nullopt;
  }
  return batch_normalization_affine(graph, node, facts[data].shape[1]);
}

Epilogue express_operator(const Graph& graph, const Node& node, const Facts& facts) {
  Epilogue epilogue;
  std::vector<Source> sources;
  for (const ValueId id : node.inputs) {
    if (id == kNoValue) {
      sources.emplace_back();
    } else if (is_immediate(graph, node, facts, id)) {
      sources.push_back(Source::immediate(static_cast<float>(to_doubles(graph.constant(id))[0])));
    } else {
      sources.push_back(Source::operand(epilogue.operands.size()));
      epilogue.operands.push_back(id);
    }
  }
  operator_as<ElementwiseOperator>(node)->express(epilogue, sources);
  return epilogue;
}

Epilogue express_affine(Graph& graph, const Node& node, const ChannelAffine& affine, int64_t rank) {
  Shape shape(rank - 1, 1);
  shape[0] = std::ssize(affine.scale);
  Epilogue epilogue;
  epilogue.operands = {node.inputs[0],
                       graph.add_value(node.name + ".scale", to_float_tensor(shape, affine.scale)),
                       graph.add_value(node.name + ".shift", to_float_tensor(shape, affine.shift))};
  const Source scaled = epilogue.emit(Function::multiply, Source::operand(0), Source::operand(1));
  epilogue.emit(Function::add, scaled, Source::operand(2));
  return epilogue;
}

}  // namespace

bool is_expressible(const Graph& graph, const Node& node, const Facts& facts) {
  if (node.outputs.size() != 1 || facts[node.outputs[0]].dtype != DType::float32) {
    return false;
  }
  if (operator_as<ElementwiseOperator>(node) == nullptr) {
    return affine_of(graph, node, facts).has_value();
  }
  const Shape& result = facts[node.outputs[0]].shape;
  return std::ranges::all_of(node.reads(), [&](ValueId id) {
    return broadcasts_into(facts[id].shape, result) &&
           (facts[id].dtype == DType::float32 || is_immediate(graph, node, facts, id));
  });
}

void express_elementwise(Graph& graph, const PassContext& context) {
  const auto load = std::make_shared<const Load>();
  for (Node& node : graph.nodes) {
    if (!context.owns(node) || !is_expressible(graph, node, context.facts)) {
      continue;
    }
    if (const auto affine = affine_of(graph, node, context.facts)) {
      node.epilogue = express_affine(graph, node, *affine, context.facts[node.inputs[0]].rank());
    } else {
      node.epilogue = express_operator(graph, node, context.facts);
    }
    node.inputs.clear();
    node.op = load;
  }
}

}  // namespace lamina
