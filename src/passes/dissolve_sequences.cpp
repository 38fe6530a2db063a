#include "passes/dissolve_sequences.h"

#include <map>
#include <optional>
#include <utility>

#include "ops/checks.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

class Dissolver {
 public:
  explicit Dissolver(Graph& graph) : graph_(graph) {}

  void visit(Node node) {
    const auto list = lists_.find(node.input(0));
    const auto split = splits_.find(node.input(0));
    if (node.type == "SequenceConstruct" || node.type == "SequenceEmpty") {
      lists_[node.outputs[0]] = node.inputs;
    } else if (node.type == "SplitToSequence") {
      splits_[node.outputs[0]] = node;
    } else if (list != lists_.end()) {
      read_list(node, list->second);
    } else if (split != splits_.end() && node.type == "SequenceAt" && constant(node.inputs[1])) {
      node.op = std::make_shared<const SplitItem>(split->second, *constant(node.inputs[1]));
      node.inputs = split->second.inputs;
      node.origins.insert(node.origins.begin(), split->second.origins.begin(),
                          split->second.origins.end());
    }
    graph_.nodes.push_back(std::move(node));
  }

 private:
  std::optional<int64_t> constant(ValueId id) const {
    const Tensor value = graph_.constant(id);
    const bool is_index = value.dtype() == DType::int64 || value.dtype() == DType::int32;
    return is_index && value.size() == 1 ? std::optional(to_integers(value)[0]) : std::nullopt;
  }

  /// Nothing if it is unknown, or a fault that a run should report.
  std::optional<int64_t> position(ValueId id, int64_t length, int64_t end) const {
    const std::optional<int64_t> given = id == kNoValue ? end - 1 : constant(id);
    const bool is_inside = given && *given >= -length && *given < end;
    return is_inside ? std::optional(resolve_position(*given, length, end)) : std::nullopt;
  }

  static void become(Node& node, std::string type, std::vector<ValueId> inputs) {
    node.type = std::move(type);
    node.inputs = std::move(inputs);
    node.op = nullptr;
  }

  void read_list(Node& node, std::vector<ValueId> items) {
    const int64_t length = std::ssize(items);
    if (node.type == "SequenceInsert") {
      if (const auto at = position(node.input(2), length, length + 1)) {
        items.insert(items.begin() + *at, node.inputs[1]);
        lists_[node.outputs[0]] = std::move(items);
      }
    } else if (node.type == "SequenceAt") {
      if (const auto at = position(node.inputs[1], length, length)) {
        become(node, "Identity", {items[*at]});
      }
    } else if (node.type == "SequenceLength") {
      become(node, "Identity", {graph_.add_value(node.name, make_tensor<int64_t>({}, {length}))});
    } else if (node.type == "ConcatFromSequence" && length > 0) {
      if (flag(node.attributes, "new_axis")) {
        add_axis(node, items);
      }
      become(node, "Concat", std::move(items));
    }
  }

  void add_axis(const Node& node, std::vector<ValueId>& items) {
    const ValueId axes = graph_.add_value(
        node.name + "/axes", make_tensor<int64_t>({1}, {node.attributes.get<int64_t>("axis")}));
    for (ValueId& item : items) {
      Node unsqueeze = node;
      become(unsqueeze, "Unsqueeze", {item, axes});
      item = graph_.add_value(node.name + "/" + graph_.name(item));
      unsqueeze.outputs = {item};
      graph_.nodes.push_back(std::move(unsqueeze));
    }
  }

  Graph& graph_;
  std::map<ValueId, std::vector<ValueId>> lists_;
  std::map<ValueId, Node> splits_;
};

}  // namespace

void dissolve_sequences(Graph& graph) {
  Dissolver dissolver(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    dissolver.visit(std::move(node));
  }
}

}  // namespace lamina
