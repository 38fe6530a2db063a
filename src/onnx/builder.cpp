#include "onnx/builder.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/function_ref.h"
#include "onnx/functions.h"
#include "onnx/literals.h"
#include "onnx/sort.h"
#include "onnx/tensors.h"
#include "onnx/text.h"
#include "onnx/upgrade.h"

namespace lamina::onnx {
namespace {

/// Calls and subgraphs within each other. Reading recurses through them.
constexpr int kMaxNesting = 64;

std::string node_name(const NodeProto& node) {
  const auto named = std::ranges::find_if_not(node.outputs, &std::string_view::empty);
  return to_text(node.name.empty() && named != node.outputs.end() ? *named : node.name);
}

std::string node_type(const NodeProto& node) {
  return node.domain.empty() ? to_text(node.type) : to_text(node.domain) + "." + to_text(node.type);
}

/// What all the graphs of one model share.
struct Context {
  Literals literals;
  Functions functions;
};

/// What names mean in a graph, or in the body of one call.
struct Scope {
  std::string prefix;
  /// The version of the standard opset; 0 if it is not imported.
  std::int64_t opset = 0;
  Bindings attributes;
  int depth = 0;
  std::unordered_map<std::string_view, ValueId> values;

  Scope nested() const {
    if (depth == kMaxNesting) {
      fail<Unsupported>("functions and subgraphs are nested more than {} deep", kMaxNesting);
    }
    return {.opset = opset, .depth = depth + 1};
  }
};

class Builder {
 public:
  explicit Builder(Context& context) : context_(context) {}

  Graph build(const GraphProto& proto, Scope scope);

 private:
  ValueId value(std::string_view name, Scope& scope);
  ValueId required_value(std::string_view name, Scope& scope);
  void define_constant(ValueId id, FunctionRef<Tensor()> read);
  void declare(const ValueInfoProto& proto, ValueId id);
  void declare_interface(const ValueInfoProto& proto, ValueId id);
  bool is_constant(ValueId id) const { return draft_.graph.constant(id) || refusals_.contains(id); }
  void refuse_if_used() const;

  void add_node(const NodeProto& proto, Scope& scope, const std::vector<int>& origins);
  void add_constant(const Node& node, const Bindings& attributes);
  void inline_call(const FunctionProto& function, const Node& call, Scope body);
  std::optional<Attribute> attribute_of(const AttributeProto& proto, const Scope& scope);

  Context& context_;
  Draft draft_;
  /// Why Lamina cannot hold a constant or an input. That matters only if something uses it.
  std::map<ValueId, std::string> refusals_;
};

ValueId Builder::value(std::string_view name, Scope& scope) {
  if (name.empty()) {
    return kNoValue;
  }
  const auto [entry, is_new] = scope.values.try_emplace(name);
  if (is_new) {
    entry->second = draft_.add_value(scope.prefix + to_text(name));
  }
  return entry->second;
}

ValueId Builder::required_value(std::string_view name, Scope& scope) {
  if (name.empty()) {
    throw InvalidModel("an input, output or initializer of the graph has no name");
  }
  return value(name, scope);
}

void Builder::define_constant(ValueId id, FunctionRef<Tensor()> read) {
  const std::string& name = draft_.graph.name(id);
  if (is_constant(id)) {
    fail<InvalidModel>("\"{}\" is defined twice", name);
  }
  try {
    draft_.graph.values[id].constant = read();
  } catch (const Unsupported& error) {
    refusals_[id] = error.what();
  } catch (const InvalidModel&) {
    rethrow_with_context(fmt::format("the tensor \"{}\"", name));
  }
}

void Builder::declare(const ValueInfoProto& proto, ValueId id) {
  ValueInfo& info = draft_.graph.values[id].info;
  if (const DType dtype = to_dtype(proto.element_type); dtype != DType::undefined) {
    info.dtype = dtype;
  }
  if (proto.shape) {
    info.shape = proto.shape;
  }
}

void Builder::declare_interface(const ValueInfoProto& proto, ValueId id) {
  declare(proto, id);
  if (!proto.container.empty()) {
    refusals_[id] =
        fmt::format("it is {}, which Lamina does not support; export the model with plain tensors",
                    proto.container);
  } else if (proto.element_type != 0 && to_dtype(proto.element_type) == DType::undefined) {
    refusals_[id] = type_refusal(proto.element_type);
  }
}

void Builder::refuse_if_used() const {
  const Uses uses(draft_.graph);
  for (const auto& [id, reason] : refusals_) {
    if (uses.is_output(id) || !uses.readers(id).empty()) {
      fail<Unsupported>("the value \"{}\": {}", draft_.graph.name(id), reason);
    }
  }
}

std::optional<Attribute> Builder::attribute_of(const AttributeProto& proto, const Scope& scope) {
  if (proto.type != AttributeProto::Type::graph) {
    return context_.literals.attribute(proto);
  }
  Scope inner = scope.nested();
  inner.attributes = scope.attributes;
  return std::make_shared<const Graph>(
      Builder(context_).build(parse_graph(proto.bytes), std::move(inner)));
}

void Builder::add_constant(const Node& node, const Bindings& attributes) {
  if (attributes.size() != 1 || node.outputs.size() != 1) {
    fail<InvalidModel>("{} must have one value and one output", node.label());
  }
  if (node.outputs[0] != kNoValue) {
    define_constant(node.outputs[0],
                    [&] { return context_.literals.constant(*attributes.begin()->second); });
  }
}

void Builder::inline_call(const FunctionProto& function, const Node& call, Scope body) {
  if (call.inputs.size() > function.inputs.size() ||
      call.outputs.size() > function.outputs.size()) {
    fail<InvalidModel>("{} has more inputs or outputs than its function", call.label());
  }
  context_.functions.enter(function);
  body.prefix = call.name + "/";
  if (const auto own = function.opsets.find(""); own != function.opsets.end()) {
    body.opset = own->second;
  }
  for (const AttributeProto& fallback : function.defaults) {
    body.attributes.try_emplace(fallback.name, &fallback);
  }
  for (std::size_t index = 0; index < function.inputs.size(); ++index) {
    body.values[function.inputs[index]] = call.input(index);
  }
  for (std::size_t index = 0; index < call.outputs.size(); ++index) {
    const ValueId result = call.outputs[index];
    if (result == kNoValue) {
      continue;
    }
    // A function may return one of its inputs, or one value twice.
    if (const auto [entry, is_new] = body.values.try_emplace(function.outputs[index], result);
        !is_new) {
      draft_.graph.nodes.push_back({.name = body.prefix + "Identity",
                                    .type = "Identity",
                                    .inputs = {entry->second},
                                    .outputs = {result},
                                    .origins = call.origins});
      draft_.opsets.push_back(kNewestOpset);
    }
  }
  for (const NodeProto& node : function.nodes) {
    add_node(node, body, call.origins);
  }
  context_.functions.leave();
}

void Builder::add_node(const NodeProto& proto, Scope& scope, const std::vector<int>& origins) {
  Bindings attributes = bind_attributes(proto, scope.attributes);
  context_.functions.charge(proto, attributes, scope.prefix.size());
  Node node{.name = scope.prefix + node_name(proto), .type = node_type(proto), .origins = origins};
  if (proto.type.empty()) {
    fail<InvalidModel>("the node \"{}\" names no operator", node.name);
  }
  for (const std::string_view name : proto.inputs) {
    node.inputs.push_back(value(name, scope));
  }
  for (const std::string_view name : proto.outputs) {
    node.outputs.push_back(value(name, scope));
  }

  if (const FunctionProto* function = context_.functions.find(proto)) {
    Scope body = scope.nested();
    body.attributes = std::move(attributes);
    inline_call(*function, node, std::move(body));
    return;
  }
  if (node.type == "Constant") {
    add_constant(node, attributes);
    return;
  }
  if (proto.domain.empty()) {
    if (scope.opset <= 0) {
      fail<InvalidModel>(
          "{} is a standard operator, but the model imports no standard opset; the file may be cut "
          "off, so download or export it again",
          node.label());
    }
    check_opset(node, scope.opset);
  }
  for (const auto& [name, attribute] : attributes) {
    try {
      if (std::optional<Attribute> converted = attribute_of(*attribute, scope)) {
        node.attributes.set(to_text(name), std::move(*converted));
      }
    } catch (const Error&) {
      rethrow_with_context(fmt::format("{}, attribute \"{}\"", node.label(), to_text(name)));
    }
  }
  draft_.graph.nodes.push_back(std::move(node));
  draft_.opsets.push_back(scope.opset);
}

Graph Builder::build(const GraphProto& proto, Scope scope) {
  Graph& graph = draft_.graph;
  const bool is_main = scope.depth == 0;
  for (const TensorProto& tensor : proto.initializers) {
    define_constant(required_value(tensor.name, scope),
                    [&] { return context_.literals.tensor(tensor); });
  }
  for (const SparseTensorProto& tensor : proto.sparse_initializers) {
    define_constant(required_value(tensor.values.name, scope),
                    [&] { return context_.literals.tensor(tensor); });
  }
  // The file's names are all taken first, so that none gives way to one that is made up here.
  for (const NodeProto& node : proto.nodes) {
    for (const std::string_view name : node.outputs) {
      value(name, scope);
    }
  }
  for (const ValueInfoProto& output : proto.outputs) {
    graph.outputs.push_back(required_value(output.name, scope));
  }
  for (const ValueInfoProto& info : proto.value_info) {
    if (const auto found = scope.values.find(info.name); found != scope.values.end()) {
      declare(info, found->second);
    }
  }
  for (const ValueInfoProto& input : proto.inputs) {
    if (const ValueId id = required_value(input.name, scope); !is_constant(id)) {
      declare_interface(input, id);
      graph.inputs.push_back(id);
    }
  }
  for (int index = 0; index < std::ssize(proto.nodes); ++index) {
    add_node(proto.nodes[index], scope, is_main ? std::vector{index} : std::vector<int>());
  }
  for (const ValueInfoProto& output : proto.outputs) {
    const ValueId id = value(output.name, scope);
    if (!refusals_.contains(id) && std::ranges::count(graph.inputs, id) == 0) {
      declare_interface(output, id);
    }
  }

  if (is_main) {
    refuse_if_used();
    std::erase_if(graph.inputs, [&](ValueId id) { return refusals_.contains(id); });
  }
  upgrade(draft_);
  sort_nodes(graph);
  return std::move(graph);
}

}  // namespace

std::vector<FileNode> list_nodes(const GraphProto& graph) {
  std::vector<FileNode> nodes;
  nodes.reserve(graph.nodes.size());
  for (const NodeProto& node : graph.nodes) {
    nodes.push_back({node_name(node), node_type(node)});
  }
  return nodes;
}

Graph build_graph(const ModelProto& model, ExternalData& external) {
  Context context{Literals(external), Functions(model.functions)};
  const auto standard = model.opsets.find("");
  Graph graph = Builder(context).build(
      *model.graph, {.opset = standard == model.opsets.end() ? 0 : standard->second});
  validate(graph);
  return graph;
}

}  // namespace lamina::onnx
