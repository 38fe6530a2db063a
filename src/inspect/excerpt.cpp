#include "inspect/excerpt.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/elements.h"
#include "onnx/adapters.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// The reader has brought older nodes to the form that they have in this opset, and the version of
/// the format that came with it.
constexpr int64_t kExcerptOpset = 23;
constexpr int64_t kExcerptIrVersion = 11;

std::string unused_name(std::string name, std::set<std::string>& used) {
  while (!used.insert(name).second) {
    name += "_";
  }
  return name;
}

class Excerpter {
 public:
  Excerpter(const Graph& graph, const Derivation& derivation)
      : graph_(graph), derivation_(derivation) {}

  Model make(std::span<const ValueId> outputs) {
    for (const Node& node : needed_nodes(outputs)) {
      copy(node);
    }
    for (const ValueId id : outputs) {
      ValueId output = value_for(id);
      if (derivation_.nodes.empty() || model_.graph.constant(output)) {
        output = add_node("Identity", {output});
      }
      declare(output, fact(id).value);
      model_.graph.outputs.push_back(output);
    }
    return std::move(model_);
  }

 private:
  const Fact& fact(ValueId id) const { return derivation_.facts.at(id); }

  /// What follows from shapes becomes a constant, so that no tensor is there for its shape alone.
  std::vector<Node> needed_nodes(std::span<const ValueId> outputs) {
    std::set<ValueId> needed(outputs.begin(), outputs.end());
    std::vector<Node> nodes;
    for (const int index : std::views::reverse(derivation_.nodes)) {
      Node node = in_standard_form(graph_.nodes[index]);
      const std::vector<ValueId> results = node.writes();
      if (!node.inputs.empty() && node.op->need(0) == Need::shape) {
        from_shapes_.insert(results.begin(), results.end());
      } else if (std::ranges::any_of(results, [&](ValueId id) { return needed.contains(id); })) {
        for (size_t input = 0; input < node.inputs.size(); ++input) {
          if (node.op->need(input) != Need::shape) {
            needed.insert(node.inputs[input]);
          }
        }
        nodes.push_back(std::move(node));
      }
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  Node in_standard_form(Node node) const {
    node.conditions.clear();
    if (operator_as<Merge>(node) != nullptr) {
      node.type = "Identity";
      node.inputs = {node.inputs[is_true(fact(node.inputs[0]).value, {}) ? 1 : 2]};
    } else if (node.type == "CastLike") {
      node.type = "Cast";
      node.attributes.set("to", static_cast<int64_t>(fact(node.inputs[1]).dtype));
      node.inputs.pop_back();
    } else if (node.type == "ai.lamina.Permute") {
      node.type = "Transpose";
      node.attributes.set("perm", to_integers(fact(node.inputs[1]).value));
      node.inputs.pop_back();
    } else if (node.type == "Split" && node.input(1) == kNoValue) {
      node.attributes.set("num_outputs", std::ssize(node.outputs));
    }
    return node;
  }

  ValueId add_value(const std::string& name, Tensor constant = {}) {
    return model_.graph.add_value(unused_name(name, value_names_), std::move(constant));
  }

  ValueId add_node(const std::string& type, std::vector<ValueId> inputs,
                   Attributes attributes = {}) {
    const ValueId output = add_value(type);
    model_.graph.nodes.push_back(
        {unused_name(type, node_names_), type, std::move(attributes), std::move(inputs), {output}});
    return output;
  }

  void declare(ValueId id, const Tensor& like) {
    ValueInfo& info = model_.graph.values[id].info;
    info.dtype = like.dtype();
    info.shape.emplace(like.shape().size());
    std::ranges::transform(like.shape(), info.shape->begin(),
                           [](int64_t size) { return Dimension{size}; });
  }

  ValueId add_input(const std::string& name, const Tensor& sample) {
    if (sample.dtype() == DType::sequence) {
      std::vector<ValueId> items(sample.size());
      std::transform(sample.data<Tensor>(), sample.data<Tensor>() + sample.size(), items.begin(),
                     [&](const Tensor& item) { return add_input(name, item); });
      return add_node("SequenceConstruct", std::move(items));
    }
    const ValueId id = add_value(name);
    declare(id, sample);
    model_.graph.inputs.push_back(id);
    model_.samples[model_.graph.name(id)] = sample;
    return id;
  }

  ValueId value_for(ValueId id) {
    if (id != kNoValue && !copies_.contains(id)) {
      copies_[id] = graph_.constant(id) || from_shapes_.contains(id)
                        ? add_value(graph_.name(id), fact(id).value)
                        : add_input(graph_.name(id), fact(id).value);
    }
    return id == kNoValue ? id : copies_[id];
  }

  ValueId zeros_like(ValueId id) {
    if (id == kNoValue) {
      return id;
    }
    Tensor zeros(fact(id).dtype, fact(id).shape);
    store(std::vector<double>(zeros.size()), zeros);
    return add_value(graph_.name(id) + ".zeros", std::move(zeros));
  }

  void copy(Node node) {
    const ValueId data = node.input(0);
    node.name = unused_name(node.name, node_names_);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      ValueId& id = node.inputs[input];
      id = node.op->need(input) == Need::shape ? zeros_like(id) : value_for(id);
    }
    // Some operators require all their outputs, and one that nothing reads does no harm.
    for (ValueId& id : node.outputs) {
      id = id == kNoValue ? add_value("unused") : copies_[id] = add_value(graph_.name(id));
    }
    const bool takes_several_axes = node.attributes.has("to_last_axis");
    node.attributes.erase("to_last_axis");
    if (const int64_t axis = takes_several_axes ? node.attributes.get<int64_t>("axis") : -1;
        axis == -1 || axis == fact(data).rank() - 1) {
      model_.graph.nodes.push_back(std::move(node));
    } else {
      copy_on_a_matrix(std::move(node), axis, fact(data).shape);
    }
  }

  /// As Softmax worked before opset 13.
  void copy_on_a_matrix(Node node, int64_t axis, const Shape& shape) {
    node.inputs[0] = add_node("Flatten", {node.inputs[0]}, {{"axis", axis}});
    node.attributes.set("axis", int64_t{1});
    const ValueId matrix = add_value("matrix");
    const ValueId result = std::exchange(node.outputs[0], matrix);
    model_.graph.nodes.push_back(std::move(node));
    add_node("Reshape", {matrix, add_value("shape", onnx::to_list(shape))});
    model_.graph.nodes.back().outputs[0] = result;
  }

  const Graph& graph_;
  const Derivation& derivation_;
  Model model_;
  std::map<ValueId, ValueId> copies_;
  std::set<ValueId> from_shapes_;
  std::set<std::string> value_names_;
  std::set<std::string> node_names_;
};

}  // namespace

Model make_excerpt(const Model& whole, const Graph& graph, const Derivation& derivation,
                   std::span<const ValueId> outputs) {
  Model model = Excerpter(graph, derivation).make(outputs);
  const auto standard = whole.opsets.find("");
  const bool is_newer = standard != whole.opsets.end() && standard->second > kExcerptOpset;
  model.opsets[""] = is_newer ? standard->second : kExcerptOpset;
  model.ir_version = is_newer ? whole.ir_version : kExcerptIrVersion;
  model.producer = "lamina " LAMINA_VERSION;
  return model;
}

}  // namespace lamina
