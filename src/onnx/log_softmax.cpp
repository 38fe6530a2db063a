#include "onnx/log_softmax.h"

#include <algorithm>

#include "base/elements.h"

namespace lamina::onnx {
namespace {

/// The node of that type which writes the value for one reader alone, or null.
const Node* feeder(const Graph& graph, const Uses& uses, ValueId id, std::string_view type) {
  if (id == kNoValue || uses.writer(id) == Uses::kNone || uses.sole_reader(id) == Uses::kNone) {
    return nullptr;
  }
  const Node& node = graph.nodes[uses.writer(id)];
  return node.type == type ? &node : nullptr;
}

}  // namespace

void restore_log_softmax(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (node.type != "Sub" || node.inputs.size() != 2) {
      continue;
    }
    const Node* log = feeder(graph, uses, node.inputs[1], "Log");
    const Node* sum = log != nullptr ? feeder(graph, uses, log->input(0), "ReduceSum") : nullptr;
    const Node* exp = sum != nullptr ? feeder(graph, uses, sum->input(0), "Exp") : nullptr;
    if (exp == nullptr || exp->input(0) != node.inputs[0]) {
      continue;
    }
    const Tensor axis = graph.constant(sum->input(1));
    if (axis.dtype() != DType::int64 || axis.size() != 1 ||
        sum->attributes.get<int64_t>("keepdims", 1) == 0) {
      continue;
    }
    node.type = "LogSoftmax";
    node.attributes = {{"axis", to_integers(axis)[0]}};
    node.inputs.pop_back();
    for (const Node* inner : {exp, sum, log}) {
      node.origins.insert(node.origins.end(), inner->origins.begin(), inner->origins.end());
    }
    std::ranges::sort(node.origins);
    node.origins.erase(std::unique(node.origins.begin(), node.origins.end()), node.origins.end());
  }
}

}  // namespace lamina::onnx
