#include "onnx/builder.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/watch.h"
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
  std::vector<FileNode> file_nodes;
  std::size_t nodes = 0;
};

/// What names mean in a graph, a branch, or the body of one call.
struct Scope {
  std::string prefix;
  /// The version of the standard opset; 0 if it is not imported.
  std::int64_t opset = 0;
  Bindings attributes;
  int depth = 0;
  std::unordered_map<std::string_view, ValueId> values;
  /// For a branch: where its other names are looked up.
  Scope* parent = nullptr;
  std::vector<Condition> conditions;
  /// Inside a function: the call, which reports name in place of its nodes.
  std::vector<int> origins;

  Scope nested() const {
    if (depth == kMaxNesting) {
      fail<Unsupported>("functions and subgraphs are nested more than {} deep", kMaxNesting);
    }
    return {.prefix = prefix,
            .opset = opset,
            .attributes = attributes,
            .depth = depth + 1,
            .conditions = conditions,
            .origins = origins};
  }
};

/// Builds the main graph or the body of a loop. Calls and branches become part of it.
class Builder {
 public:
  /// Finds a name of the enclosing graph.
  using Lookup = std::function<ValueId(std::string_view)>;

  explicit Builder(Context& context, Lookup outer = nullptr, const Graph* outer_graph = nullptr)
      : context_(context), outer_(std::move(outer)), outer_graph_(outer_graph) {}

  Graph build(const GraphProto& proto, Scope scope);

  /// The values of the enclosing graph that a body reads. They are its last inputs.
  const std::vector<ValueId>& captures() const { return captures_; }

 private:
  ValueId own_value(std::string_view name, Scope& scope);
  ValueId value(std::string_view name, Scope& scope);
  ValueId capture(std::string_view name, Scope& scope);
  ValueId required_value(std::string_view name, Scope& scope);
  void define_constant(ValueId id, FunctionRef<Tensor()> read);
  void define_names(const GraphProto& proto, Scope& scope);
  void declare(const ValueInfoProto& proto, ValueId id);
  void declare_interface(const ValueInfoProto& proto, ValueId id);
  bool is_constant(ValueId id) const { return draft_.graph.constant(id) || refusals_.contains(id); }
  void refuse_if_used() const;
  void drop_unused_odd_inputs();

  void add_node(const NodeProto& proto, Scope& scope);
  void append(Node node, std::int64_t opset);
  void add_constant(const Node& node, const Bindings& attributes);
  void inline_call(const FunctionProto& function, const Node& call, Scope body);
  std::vector<ValueId> inline_branch(const AttributeProto& proto, Condition condition,
                                     Scope& scope);
  void inline_if(const Node& node, const Bindings& attributes, Scope& scope);
  Attribute build_body(const AttributeProto& proto, Node& node, Scope& scope);

  Context& context_;
  Lookup outer_;
  const Graph* outer_graph_;
  Draft draft_;
  std::vector<ValueId> captures_;
  /// Why Lamina cannot hold a constant or an input. That matters only if something uses it.
  std::map<ValueId, std::string> refusals_;
  /// The scope of the graph itself.
  const Scope* root_ = nullptr;
};

ValueId Builder::own_value(std::string_view name, Scope& scope) {
  if (name.empty()) {
    return kNoValue;
  }
  const auto [entry, is_new] = scope.values.try_emplace(name);
  if (is_new) {
    entry->second = draft_.add_value(scope.prefix + to_text(name));
  }
  return entry->second;
}

ValueId Builder::value(std::string_view name, Scope& scope) {
  if (!name.empty() && !scope.values.contains(name)) {
    if (scope.parent != nullptr) {
      return value(name, *scope.parent);
    }
    if (&scope == root_ && outer_) {
      return capture(name, scope);
    }
  }
  return own_value(name, scope);
}

ValueId Builder::capture(std::string_view name, Scope& scope) {
  const ValueId outer = outer_(name);
  if (outer == kNoValue) {
    return scope.values[name] = kNoValue;
  }
  const ValueId id = own_value(name, scope);
  draft_.graph.values[id].constant = outer_graph_->constant(outer);
  if (!is_constant(id)) {
    captures_.push_back(outer);
    draft_.graph.inputs.push_back(id);
  }
  return id;
}

ValueId Builder::required_value(std::string_view name, Scope& scope) {
  if (name.empty()) {
    throw InvalidModel("an input, output or initializer of the graph has no name");
  }
  return own_value(name, scope);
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
  info.sequence = proto.sequence;
  info.optional = proto.optional;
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

/// Those that are no plain tensor. The caller is spared making one.
void Builder::drop_unused_odd_inputs() {
  Graph& graph = draft_.graph;
  const Uses uses(graph);
  std::erase_if(graph.inputs, [&](ValueId id) {
    const ValueInfo& info = graph.values[id].info;
    return (refusals_.contains(id) || info.sequence || info.optional) && !uses.is_output(id) &&
           uses.readers(id).empty();
  });
}

Attribute Builder::build_body(const AttributeProto& proto, Node& node, Scope& scope) {
  Scope inner = scope.nested();
  inner.conditions.clear();
  Builder builder(
      context_, [&](std::string_view name) { return value(name, scope); }, &draft_.graph);
  auto body =
      std::make_shared<const Graph>(builder.build(parse_graph(proto.bytes), std::move(inner)));
  // Loop's first inputs are optional, and must keep their places.
  node.inputs.resize(std::max<std::size_t>(node.inputs.size(), node.type == "Loop" ? 2 : 0),
                     kNoValue);
  node.inputs.insert(node.inputs.end(), builder.captures().begin(), builder.captures().end());
  node.attributes.set("captures", std::ssize(builder.captures()));
  return body;
}

std::vector<ValueId> Builder::inline_branch(const AttributeProto& proto, Condition condition,
                                            Scope& scope) {
  const GraphProto branch = parse_graph(proto.bytes);
  Scope inner = scope.nested();
  inner.parent = &scope;
  inner.conditions.push_back(condition);
  define_names(branch, inner);
  for (const NodeProto& node : branch.nodes) {
    add_node(node, inner);
  }
  std::vector<ValueId> results;
  results.reserve(branch.outputs.size());
  for (const ValueInfoProto& output : branch.outputs) {
    results.push_back(value(output.name, inner));
  }
  return results;
}

void Builder::inline_if(const Node& node, const Bindings& attributes, Scope& scope) {
  if (node.inputs.size() != 1 || node.inputs[0] == kNoValue) {
    fail<InvalidModel>("{} must have one input, its condition", node.label());
  }
  const auto results_of = [&](std::string_view name, bool holds) {
    const auto found = attributes.find(name);
    if (found == attributes.end() || found->second->type != AttributeProto::Type::graph) {
      fail<InvalidModel>("{} lacks the graph \"{}\"", node.label(), name);
    }
    std::vector<ValueId> results = inline_branch(*found->second, {node.inputs[0], holds}, scope);
    if (results.size() != node.outputs.size()) {
      fail<InvalidModel>("{} has {} outputs, but its {} has {}", node.label(), node.outputs.size(),
                         name, results.size());
    }
    return results;
  };
  const std::vector<ValueId> if_true = results_of("then_branch", true);
  const std::vector<ValueId> if_false = results_of("else_branch", false);
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    Node merge = node;
    merge.inputs = {node.inputs[0], if_true[index], if_false[index]};
    merge.outputs = {node.outputs[index]};
    append(std::move(merge), scope.opset);
  }
}

void Builder::append(Node node, std::int64_t opset) {
  draft_.graph.nodes.push_back(std::move(node));
  draft_.opsets.push_back(opset);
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
  body.origins = call.origins;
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
      append({.name = body.prefix + "Identity",
              .type = "Identity",
              .inputs = {entry->second},
              .outputs = {result},
              .origins = call.origins,
              .conditions = call.conditions},
             kNewestOpset);
    }
  }
  for (const NodeProto& node : function.nodes) {
    add_node(node, body);
  }
  context_.functions.leave();
}

void Builder::add_node(const NodeProto& proto, Scope& scope) {
  check_node_count(++context_.nodes);
  check_stop();
  Bindings attributes = bind_attributes(proto, scope.attributes);
  context_.functions.charge(proto, attributes, scope.prefix.size());
  Node node{.name = scope.prefix + node_name(proto),
            .type = node_type(proto),
            .origins = scope.origins,
            .conditions = scope.conditions};
  if (node.origins.empty()) {
    node.origins = {static_cast<int>(context_.file_nodes.size())};
    context_.file_nodes.push_back({node.name, node.type});
  }
  if (proto.type.empty()) {
    fail<InvalidModel>("the node \"{}\" names no operator", node.name);
  }
  for (const std::string_view name : proto.inputs) {
    node.inputs.push_back(value(name, scope));
  }
  for (const std::string_view name : proto.outputs) {
    node.outputs.push_back(own_value(name, scope));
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
  if (node.type == "If") {
    inline_if(node, attributes, scope);
    return;
  }
  for (const auto& [name, attribute] : attributes) {
    try {
      if (attribute->type == AttributeProto::Type::graph) {
        node.attributes.set(to_text(name), build_body(*attribute, node, scope));
      } else if (std::optional<Attribute> converted = context_.literals.attribute(*attribute)) {
        node.attributes.set(to_text(name), std::move(*converted));
      }
    } catch (const Error&) {
      rethrow_with_context(fmt::format("{}, attribute \"{}\"", node.label(), to_text(name)));
    }
  }
  append(std::move(node), scope.opset);
}

void Builder::define_names(const GraphProto& proto, Scope& scope) {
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
      own_value(name, scope);
    }
  }
  for (const ValueInfoProto& info : proto.value_info) {
    if (const auto found = scope.values.find(info.name); found != scope.values.end()) {
      declare(info, found->second);
    }
  }
}

Graph Builder::build(const GraphProto& proto, Scope scope) {
  Graph& graph = draft_.graph;
  root_ = &scope;
  define_names(proto, scope);
  for (const ValueInfoProto& input : proto.inputs) {
    if (const ValueId id = required_value(input.name, scope); !is_constant(id)) {
      declare_interface(input, id);
      graph.inputs.push_back(id);
    }
  }
  for (const ValueInfoProto& output : proto.outputs) {
    const ValueId id = value(output.name, scope);
    graph.outputs.push_back(id != kNoValue ? id : required_value({}, scope));
  }
  for (const NodeProto& node : proto.nodes) {
    add_node(node, scope);
  }
  for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
    const ValueId id = graph.outputs[index];
    if (!refusals_.contains(id) && std::ranges::count(graph.inputs, id) == 0) {
      declare_interface(proto.outputs[index], id);
    }
  }
  refuse_if_used();
  if (!outer_) {
    drop_unused_odd_inputs();
  }
  upgrade(draft_);
  sort_nodes(graph);
  validate(graph);
  return std::move(graph);
}

}  // namespace

Model build_model(const ModelProto& proto, ExternalData& external) {
  Context context{Literals(external), Functions(proto.functions)};
  const auto standard = proto.opsets.find("");
  Graph graph = Builder(context).build(
      *proto.graph, {.opset = standard == proto.opsets.end() ? 0 : standard->second});
  return {std::move(graph), std::move(context.file_nodes)};
}

}  // namespace lamina::onnx
