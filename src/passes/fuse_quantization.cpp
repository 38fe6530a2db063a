// Rewrites that spare the trip of a tensor through memory as floats.

#include <algorithm>
#include <optional>

#include "base/elements.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/quantized_product.h"
#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"
#include "passes/quantized.h"

namespace lamina {
namespace {

/// A node that converts between float32 and bytes, with one constant scale and zero point.
struct ByteConversion {
  int index;
  Quantization quantization;
};

template <class Op>
std::optional<ByteConversion> byte_conversion(const Graph& graph, int index, const Facts& facts) {
  const Op* op = index != Uses::kNone ? operator_as<Op>(graph.nodes[index]) : nullptr;
  if (op == nullptr) {
    return std::nullopt;
  }
  const Node& node = graph.nodes[index];
  DType bytes = facts[node.inputs[0]].dtype;
  DType reals = facts[node.outputs[0]].dtype;
  if constexpr (std::is_same_v<Op, QuantizeLinear>) {
    std::swap(bytes, reals);
    if (op->precision != DType::undefined && op->precision != DType::float32) {
      return std::nullopt;
    }
  }
  const Tensor scale = graph.constant(node.inputs[1]);
  const Tensor zero = graph.constant(node.input(2));
  if (!is_byte(bytes) || reals != DType::float32 || scale.dtype() != DType::float32 ||
      scale.size() != 1 || (node.input(2) != kNoValue && !zero)) {
    return std::nullopt;
  }
  // Within these bounds the order of values is kept, and none overflows or becomes denormal.
  const float step = *scale.data<float>();
  if (step > 1e-30F && step < 1e30F) {
    return ByteConversion{index, {bytes, step, zero ? static_cast<int>(to_integers(zero)[0]) : 0}};
  }
  return std::nullopt;
}

/// The QuantizeLinear that alone reads the node's only result.
std::optional<ByteConversion> quantizer_after(const Graph& graph, const Uses& uses,
                                              const Node& node, const PassContext& context) {
  if (!node.op || node.outputs[0] == kNoValue || node.writes().size() != 1) {
    return std::nullopt;
  }
  const auto found =
      byte_conversion<QuantizeLinear>(graph, uses.sole_reader(node.outputs[0]), context.facts);
  return found && context.owns(node) ? found : std::nullopt;
}

/// How many of the node's first inputs hold all the values that its result can have.
size_t picked_inputs(const Node& node) {
  if (operator_as<Concat>(node) != nullptr) {
    return node.inputs.size();
  }
  const auto* pool = operator_as<Pool>(node);
  const bool picks = (pool != nullptr && pool->kind == Pool::Kind::maximum) ||
                     operator_as<ViewOperator>(node) != nullptr ||
                     operator_as<CopyOperator>(node) != nullptr;
  return picks ? 1 : 0;
}

void take_result(Node& node, Node& quantizer) {
  node.outputs[0] = quantizer.outputs[0];
  absorb(node, quantizer);
}

}  // namespace

void keep_quantized(Graph& graph, const PassContext& context) {
  const Uses uses(graph);
  std::vector<Bypass> bypasses;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node& node = graph.nodes[index];
    const auto data = std::span(node.inputs).first(picked_inputs(node));
    const auto after = data.empty() ? std::nullopt : quantizer_after(graph, uses, node, context);
    const auto is_undone = [&](ValueId id) {
      const auto before = byte_conversion<DequantizeLinear>(graph, uses.writer(id), context.facts);
      return before && before->quantization == after->quantization;
    };
    if (after && std::ranges::all_of(data, is_undone)) {
      for (ValueId& id : data) {
        bypasses.push_back({index, uses.writer(id)});
        id = graph.nodes[uses.writer(id)].inputs[0];
      }
      take_result(node, graph.nodes[after->index]);
    }
  }
  erase_bypassed_nodes(graph, bypasses);
}

void fuse_quantization(Graph& graph, const PassContext& context) {
  const Uses uses(graph);
  std::vector<Bypass> bypasses;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node& node = graph.nodes[index];
    const auto after = quantizer_after(graph, uses, node, context);
    if (!after) {
      continue;
    }
    Node& quantizer = graph.nodes[after->index];
    if (const auto* product = operator_as<QuantizedProduct>(node)) {
      auto op = std::make_shared<QuantizedProduct>(*product);
      op->result = after->quantization.dtype;
      node.op = std::move(op);
      node.inputs.resize(QuantizedProduct::kRoles, kNoValue);
      node.inputs[QuantizedProduct::y_scale] = quantizer.inputs[1];
      node.inputs[QuantizedProduct::y_zero] = quantizer.input(2);
      take_result(node, quantizer);
    } else if (operator_as<Load>(node) != nullptr) {
      std::vector<Quantization> operands;
      for (const ValueId id : node.epilogue.operands) {
        const auto before =
            byte_conversion<DequantizeLinear>(graph, uses.writer(id), context.facts);
        if (before && context.facts[id].shape == context.facts[node.outputs[0]].shape) {
          operands.push_back(before->quantization);
        }
      }
      if (operands.empty() || operands.size() < node.epilogue.operands.size()) {
        continue;
      }
      for (ValueId& id : node.epilogue.operands) {
        bypasses.push_back({index, uses.writer(id)});
        id = graph.nodes[uses.writer(id)].inputs[0];
      }
      node.inputs = node.epilogue.operands;
      node.op = std::make_shared<QuantizedChain>(std::move(operands), after->quantization);
      take_result(node, quantizer);
    }
  }
  erase_bypassed_nodes(graph, bypasses);
}

}  // namespace lamina
