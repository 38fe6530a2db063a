#include "backends/int16/edges.h"

#include <utility>

#include "backends/int16/arithmetic.h"
#include "base/elements.h"
#include "base/error.h"
#include "ops/view.h"

namespace lamina::int16 {

std::vector<TensorType> Conversion::infer(const Arguments& inputs) const {
  return {{to, inputs[0].shape}};
}

void Conversion::run(const Arguments& inputs, const Arguments& outputs) const {
  std::vector<double> values = to_doubles(inputs[0].value);
  int64_t clamps = 0;
  for (double& value : values) {
    if (to == DType::float32) {
      value /= scale;
    } else if (inputs[0].dtype == DType::float32) {
      value = round_to<int16_t>(value * scale, clamps);
    }
  }
  store(values, outputs[0].value);
}

std::vector<TensorType> RawPort::infer(const Arguments& inputs) const {
  const bool converts = is_input() || inputs[0].dtype == DType::float32;
  return {{converts ? to_ : inputs[0].dtype, inputs[0].shape}};
}

void RawPort::run(const Arguments& inputs, const Arguments& outputs) const {
  if (inputs[0].dtype != outputs[0].dtype) {
    fail<Unsupported>(
        "\"{}\" is known before the run, so it has no scale to be raw at; name the other outputs",
        outputs[0].name);
  }
  Identity().run(inputs, outputs);
}

void mark_edges(Graph& graph, const Named<std::string>& state, bool is_raw) {
  const auto twin_of = [&](ValueId id) {
    graph.values.push_back({.info = graph.values[id].info, .original = graph.values[id].original});
    return static_cast<ValueId>(graph.values.size() - 1);
  };
  const auto node_between = [&](ValueId from, ValueId to, std::shared_ptr<const Operator> op) {
    return Node{graph.name(to), "Identity", {}, {from}, {to}, std::move(op)};
  };
  for (ValueId& id : graph.outputs) {
    const std::string* input = state.find(graph.name(id));
    const ValueInfo& info = graph.values[id].info;
    const bool may_be_real = info.dtype == DType::float32 || info.dtype == DType::undefined;
    if ((input == nullptr && !is_raw) || !may_be_real || info.sequence || info.optional) {
      continue;
    }
    Node node = node_between(id, twin_of(id), std::make_shared<const Identity>());
    id = node.outputs[0];
    if (is_raw) {
      node.op = std::make_shared<const RawPort>(input != nullptr ? DType::int16 : DType::int32);
      graph.values[id].info.dtype = input != nullptr ? DType::int16 : DType::undefined;
    }
    if (input != nullptr) {
      node.attributes.set(kStateAttribute, *input);
    }
    graph.nodes.push_back(std::move(node));
  }
  for (ValueId& id : graph.inputs) {
    const ValueInfo& info = graph.values[id].info;
    if (is_raw && info.dtype == DType::float32 && !info.sequence && !info.optional) {
      const ValueId real = std::exchange(id, twin_of(id));
      graph.values[id].info.dtype = DType::int16;
      graph.nodes.insert(graph.nodes.begin(),
                         node_between(id, real, std::make_shared<const RawPort>(DType::float32)));
    }
  }
}

}  // namespace lamina::int16
