#include "ops/facts.h"

#include <algorithm>

#include "base/error.h"
#include "base/watch.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// What a shape rule costs, in operations of a plain loop.
constexpr int64_t kOperationsPerNode = 1024;

bool inputs_are_known(const Node& node, const Facts& facts) {
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId id = node.inputs[index];
    if (id != kNoValue && !facts[id].value && node.op->need(index) != Need::shape) {
      return false;
    }
  }
  return node.epilogue.empty() && !node.op->is_random();
}

/// Fusion relied on each operand stretching into the producer's result, and no further.
void apply_epilogue(const Node& node, const Facts& facts, Shape& result) {
  for (const ValueId id : node.epilogue.operands) {
    if (broadcasts_into(facts[id].shape, result)) {
      continue;
    }
    const std::optional<Shape> joint = broadcast(result, facts[id].shape);
    if (!joint || operator_as<Load>(node) == nullptr) {
      fail<InvalidInput>("{} does not broadcast into {}", facts[id].label(), to_string(result));
    }
    result = *joint;
  }
}

/// A tensor without elements takes no memory, but an operator may still make a list for each place
/// along its other axes.
void check_if_empty(const Fact& fact) {
  if (std::ranges::count(fact.shape, 0) > 0) {
    int64_t bytes = sizeof(int64_t);
    for (const int64_t size : fact.shape) {
      bytes *= std::max<int64_t>(size, 1);
    }
    check_tensor_bytes(bytes);
    check_room(bytes);
  }
}

void check_output_count(const Node& node, size_t count) {
  if (count < node.outputs.size()) {
    fail<InvalidModel>("it lists {} outputs but has {}", node.outputs.size(), count);
  }
}

void compute_eagerly(const Node& node, const EagerOperator& op, Facts& facts) {
  const std::vector<Tensor> results = op.compute(ArgumentList(facts, node.inputs));
  check_output_count(node, results.size());
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (const ValueId id = node.outputs[index]; id != kNoValue) {
      facts[id] = fact_of(results[index], facts[id].name);
    }
  }
}

void evaluate_unlabelled(const Node& node, Facts& facts) {
  const bool known = inputs_are_known(node, facts);
  // Most nodes are not known, and are spared the cast.
  if (const auto* eager = known ? operator_as<EagerOperator>(node) : nullptr) {
    compute_eagerly(node, *eager, facts);
    return;
  }
  const ArgumentList inputs(facts, node.inputs);
  std::vector<TensorType> types = node.op->infer(inputs);
  check_output_count(node, types.size());
  if (!node.epilogue.empty()) {
    apply_epilogue(node, facts, types[0].shape);
  }
  bool has_elements = false;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index] != kNoValue) {
      check_shape(types[index].shape);
      check_tensor_bytes(element_count(types[index].shape) *
                         static_cast<int64_t>(size_of(types[index].dtype)));
      Fact& fact = facts[node.outputs[index]];
      fact.dtype = types[index].dtype;
      fact.shape = std::move(types[index].shape);
      fact.value = known ? Tensor(fact.dtype, fact.shape) : Tensor();
      has_elements = has_elements || fact.value.size() > 0;
    }
  }
  if (has_elements) {
    check_stop();
    node.op->run(inputs, ArgumentList(facts, node.outputs));
  }
}

}  // namespace

ArgumentList::ArgumentList(const Facts& facts, std::span<const ValueId> ids) : size_(ids.size()) {
  many_.resize(size_ > few_.size() ? size_ : 0);
  std::ranges::transform(ids, many_.empty() ? few_.data() : many_.data(),
                         [&](ValueId id) { return id == kNoValue ? nullptr : &facts[id]; });
}

std::vector<TensorType> Load::infer(const Arguments& /*inputs*/) const {
  return {{DType::float32, {}}};
}

void Load::run(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
  throw Error("internal error: the reference runs no fused node");
}

Fact fact_of(const Tensor& tensor, std::string_view name) {
  return {tensor.dtype(), tensor.shape(), tensor, name};
}

Facts constant_facts(const Graph& graph) {
  Facts facts;
  facts.reserve(graph.values.size());
  for (const Value& value : graph.values) {
    facts.push_back(fact_of(value.constant, value.info.name));
  }
  return facts;
}

void evaluate(const Node& node, Facts& facts) {
  note_work(kOperationsPerNode);
  try {
    for (const ValueId id : node.inputs) {
      if (id == kNoValue) {
        continue;
      }
      check_if_empty(facts[id]);
      if (is_container(facts[id].dtype)) {
        if (const auto* op = operator_as<ContainerOperator>(node)) {
          compute_eagerly(node, *op, facts);
          return;
        }
        expect_tensor(facts[id]);
      }
    }
    evaluate_unlabelled(node, facts);
  } catch (const Error&) {
    rethrow_with_context(node.label());
  }
}

Facts initial_facts(const Graph& graph, std::span<const Fact> inputs) {
  Facts facts = constant_facts(graph);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ValueId id = graph.inputs[index];
    facts[id] = inputs[index];
    facts[id].name = graph.name(id);
  }
  return facts;
}

Facts evaluate(const Graph& graph, std::span<const Fact> inputs) {
  Facts facts = initial_facts(graph, inputs);
  for (const Node& node : graph.nodes) {
    evaluate(node, facts);
  }
  return facts;
}

bool needs_step(const Node& node, const Facts& facts) {
  return std::ranges::any_of(node.outputs, [&](ValueId id) {
    return id != kNoValue && !facts[id].value && facts[id].size() > 0;
  });
}

}  // namespace lamina
