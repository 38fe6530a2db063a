#include "backends/int16/lowering/normal_form.h"

#include <algorithm>
#include <cmath>

#include "backends/int16/edges.h"
#include "backends/int16/lowering/spellings.h"
#include "backends/int16/matrix.h"
#include "base/elements.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"
#include "passes/passes.h"

namespace lamina::int16 {
namespace {

bool is_plain_affine(const Node& node, const Rewriter& rewriter) {
  const Tensor weight = rewriter.constant(node.inputs[1]);
  const Shape input = rewriter.shape(node.inputs[0]);
  if (weight.shape().size() != 2 || input.back() > Matrix::kMostTerms) {
    return false;
  }
  const auto* gemm = operator_as<Gemm>(node);
  const Tensor bias = rewriter.constant(node.input(2));
  const bool has_row =
      node.input(2) == kNoValue ||
      (is_finite_constant(bias) && (bias.shape().size() < 2 || bias.shape()[0] == 1));
  return gemm == nullptr || (!gemm->transpose_a && has_row);
}

bool is_plain_convolution(const Node& node, const Rewriter& rewriter) {
  const Conv& conv = *operator_as<Conv>(node);
  const Tensor weight = rewriter.constant(node.inputs[1]);
  return !conv.transposed && conv.pad_mode == PadMode::constant && weight &&
         weight.size() / weight.shape()[0] <= Matrix::kMostTerms &&
         (node.input(2) == kNoValue || is_finite_constant(rewriter.constant(node.inputs[2])));
}

Role role_of_pool(const Node& node, const Rewriter& rewriter) {
  const Pool& pool = *operator_as<Pool>(node);
  const Geometry window = pool.geometry(rewriter.arguments(node));
  if (node.writes() != std::vector{node.outputs[0]} || window.taps() > Matrix::kMostTerms) {
    return Role::real;
  }
  const auto divides_evenly = [&](const WindowAxis& axis) {
    const int64_t overhang = axis.position(axis.output - 1, axis.kernel - 1) - (axis.input - 1);
    return pool.count_include_pad ? overhang <= axis.pad_end : overhang <= 0 && axis.pad_begin == 0;
  };
  return pool.kind == Pool::Kind::maximum                   ? Role::max_pool
         : std::ranges::all_of(window.axes, divides_evenly) ? Role::average_pool
                                                            : Role::real;
}

bool is_all_float(const Node& node, const Rewriter& rewriter) {
  const auto is_float = [&](ValueId id) { return rewriter.dtype(id) == DType::float32; };
  return node.epilogue.empty() && std::ranges::all_of(node.writes(), is_float);
}

}  // namespace

std::vector<TensorType> Activation::infer(const Arguments& inputs) const {
  return {{DType::float32, inputs[0].shape}};
}

void Activation::run(const Arguments& inputs, const Arguments& outputs) const {
  std::vector<double> values = to_doubles(inputs[0].value);
  std::ranges::transform(values, values.begin(), std::cref(curve));
  store(values, outputs[0].value);
}

bool is_finite_constant(const Tensor& tensor) {
  return tensor.dtype() == DType::float32 &&
         std::all_of(tensor.data<float>(), tensor.data<float>() + tensor.size(),
                     [](float value) { return std::isfinite(value); });
}

Role role_of(const Node& node, const Rewriter& rewriter) {
  if (operator_as<RawPort>(node) != nullptr) {
    return Role::raw_port;
  }
  if (!is_all_float(node, rewriter)) {
    return Role::real;
  }
  if (operator_as<ViewOperator>(node) != nullptr) {
    return Role::view;
  }
  const auto is_usable = [&](ValueId id) {
    return !rewriter.constant(id) || is_finite_constant(rewriter.constant(id));
  };
  if (operator_as<Concat>(node) != nullptr) {
    return node.attributes.has(kOperandsAttribute)       ? Role::operands
           : std::ranges::all_of(node.inputs, is_usable) ? Role::concat
                                                         : Role::real;
  }
  if (operator_as<Activation>(node) != nullptr) {
    return Role::activation;
  }
  if (node.type == "Add" || node.type == "Sub" || node.type == "Mul") {
    return std::ranges::all_of(node.inputs, is_usable) ? Role::arithmetic : Role::real;
  }
  if (node.inputs.empty() || rewriter.constant(node.inputs[0]) ||
      element_count(rewriter.shape(node.inputs[0])) == 0) {
    return Role::real;
  }
  if (operator_as<MatMul>(node) != nullptr || operator_as<Gemm>(node) != nullptr) {
    return is_plain_affine(node, rewriter) ? Role::affine : Role::real;
  }
  if (operator_as<Conv>(node) != nullptr) {
    return is_plain_convolution(node, rewriter) ? Role::convolution : Role::real;
  }
  return operator_as<Pool>(node) != nullptr ? role_of_pool(node, rewriter) : Role::real;
}

ValueId add_activation(Rewriter& rewriter, std::string_view role, ValueId input, Curve curve) {
  return rewriter.add(role, "Activation", {input}, {},
                      std::make_shared<const Activation>(std::move(curve)));
}

Facts input_facts(const Graph& graph, const Facts& facts) {
  Facts inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    inputs.push_back(facts[id]);
  }
  return inputs;
}

void normalize(Graph& graph, const Facts& facts, bool fuse) {
  const Facts inputs = input_facts(graph, facts);
  {
    Rewriter folder(graph, facts);
    for (const Node& node : folder.old_nodes()) {
      folder.add(node);
    }
  }
  const auto takes_zeros = [](const Node& node) {
    const auto* pad = operator_as<Pad>(node);
    return pad == nullptr || pad->mode == PadMode::constant;
  };
  absorb_pads(graph, {facts, takes_zeros});

  Rewriter rewriter(graph, evaluate(graph, inputs));
  ElementwiseSpeller elementwise(rewriter, fuse);
  for (const Node& node : rewriter.old_nodes()) {
    rewriter.start(node);
    if (!is_all_float(node, rewriter) ||
        !(elementwise.spell(node) || spell_layer(node, rewriter) || spell_cell(node, rewriter))) {
      rewriter.abandon();
      rewriter.add(node);
    }
  }
  remove_dead_code(graph);
  if (fuse) {
    move_activations(graph, evaluate(graph, inputs));
  }
}

}  // namespace lamina::int16
