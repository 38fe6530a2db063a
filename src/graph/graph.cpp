#include "graph/graph.h"

#include "base/error.h"

namespace lamina {
namespace {

void validate(const Epilogue& epilogue, const Node& node) {
  for (size_t position = 0; position < epilogue.code.size(); ++position) {
    for (const Source& source : epilogue.code[position].arguments) {
      if ((source.kind == Source::Kind::instruction && source.index >= position) ||
          (source.kind == Source::Kind::operand && source.index >= epilogue.operands.size())) {
        fail<InvalidModel>("{}: its epilogue reads a value that does not exist", node.label());
      }
    }
  }
}

}  // namespace

std::vector<ValueId> Node::reads() const {
  std::vector<ValueId> values = inputs;
  std::erase(values, kNoValue);
  values.insert(values.end(), epilogue.operands.begin(), epilogue.operands.end());
  for (const Condition& condition : conditions) {
    values.push_back(condition.value);
  }
  return values;
}

std::vector<ValueId> Node::writes() const {
  std::vector<ValueId> values = outputs;
  std::erase(values, kNoValue);
  return values;
}

std::string Node::label() const {
  return fmt::format("{} \"{}\"", type, name);
}

ValueId Graph::add_value(std::string name, Tensor constant) {
  values.push_back({{.name = std::move(name)}, std::move(constant)});
  return static_cast<ValueId>(values.size() - 1);
}

void validate(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  const auto define = [&](ValueId id) {
    if (defined[id]) {
      fail<InvalidModel>("\"{}\" is defined twice", graph.name(id));
    }
    defined[id] = true;
  };
  for (size_t id = 0; id < graph.values.size(); ++id) {
    defined[id] = static_cast<bool>(graph.values[id].constant);
  }
  for (const ValueId id : graph.inputs) {
    define(id);
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.reads()) {
      if (!defined[id]) {
        fail<InvalidModel>("{} reads \"{}\", which nothing before it defines", node.label(),
                           graph.name(id));
      }
    }
    validate(node.epilogue, node);
    for (const ValueId id : node.writes()) {
      define(id);
    }
  }
  for (const ValueId id : graph.outputs) {
    if (!defined[id]) {
      fail<InvalidModel>("nothing defines the output \"{}\"", graph.name(id));
    }
  }
}

Uses::Uses(const Graph& graph)
    : writers_(graph.values.size(), kNone),
      readers_(graph.values.size()),
      outputs_(graph.values.size()) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId id : graph.nodes[index].reads()) {
      if (readers_[id].empty() || readers_[id].back() != index) {
        readers_[id].push_back(index);
      }
    }
    for (const ValueId id : graph.nodes[index].writes()) {
      writers_[id] = index;
    }
  }
  for (const ValueId id : graph.outputs) {
    outputs_[id] = true;
  }
}

}  // namespace lamina
