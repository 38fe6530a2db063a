#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/int16/lowering/spellings.h"
#include "backends/int16/matrix.h"
#include "base/elements.h"
#include "ops/recurrent.h"
#include "ops/registry.h"
#include "passes/channel_affine.h"

namespace lamina::int16 {
namespace {

/// Each step of time becomes about ten nodes.
constexpr int64_t kMostUnrolledSteps = 4096;

Curve curve_of(const GateFunction& gate, const Curve& x) {
  using Kind = GateFunction::Kind;
  using F = Function;
  switch (gate.kind) {
    case Kind::sigmoid:
      return x.then(F::sigmoid);
    case Kind::tanh:
      return x.then(F::tanh);
    case Kind::relu:
      return x.then(F::relu);
    case Kind::affine:
      return x.then(F::multiply, gate.alpha).then(F::add, gate.beta);
    case Kind::leaky_relu:
      return x.then(F::leaky_relu, gate.alpha);
    case Kind::thresholded_relu:
      return Curve::of(F::if_negative,
                       std::array{x.then(F::subtract, gate.alpha), Curve::constant(0), x});
    case Kind::scaled_tanh:
      return x.then(F::multiply, gate.beta).then(F::tanh).then(F::multiply, gate.alpha);
    case Kind::hard_sigmoid:
      return x.then(F::hard_sigmoid, gate.alpha, gate.beta);
    case Kind::elu:
      return x.then(F::elu, gate.alpha);
    case Kind::softsign:
      return x.then(F::softsign);
    case Kind::softplus:
      break;
  }
  return x.then(F::softplus);
}

/// One direction of a cell. All steps of time give a part the same name, and so the same scale.
class Unroller {
 public:
  Unroller(const Node& node, Rewriter& rewriter, int64_t direction)
      : node_(node),
        op_(*operator_as<Recurrent>(node)),
        rewriter_(rewriter),
        sizes_(op_.sizes(rewriter.arguments(node))),
        direction_(direction),
        hidden_(first_state(Recurrent::kFirstHidden, "hidden")),
        cell_(op_.cell == Recurrent::Cell::lstm ? first_state(Recurrent::kFirstCell, "cell")
                                                : kNoValue) {
    for (int64_t gate = 0; gate < op_.gates(); ++gate) {
      const Weights input = weights_of(Recurrent::kInputWeight, gate, 0);
      const Weights state = weights_of(Recurrent::kStateWeight, gate, op_.gates());
      if (op_.cell == Recurrent::Cell::gru && gate == 2 && op_.linear_before_reset) {
        gates_.insert(gates_.end(), {input, state});
      } else {
        gates_.push_back({rewriter.concat("weight", {input.matrix, state.matrix}, 1),
                          rewriter.add("bias", "Add", {input.bias, state.bias})});
      }
    }
  }

  /// [batch, hidden] each.
  ValueId hidden() const { return hidden_; }
  ValueId cell() const { return cell_; }

  void step(int64_t time) {
    const ValueId x =
        rewriter_.reshape(rewriter_.slice(node_.inputs[0], op_.batch_first ? 1 : 0, time, 1),
                          {sizes_.batch, sizes_.inputs});
    if (op_.cell == Recurrent::Cell::lstm) {
      step_lstm(x);
    } else if (op_.cell == Recurrent::Cell::gru) {
      step_gru(x);
    } else {
      hidden_ = activate("hidden", 0, affine("sum", 0, join(x, hidden_)));
    }
  }

 private:
  struct Weights {
    ValueId matrix;
    ValueId bias;
  };

  std::string part(std::string_view role) const {
    return fmt::format("{}{}", direction_ > 0 ? "reverse " : "", role);
  }

  ValueId zeros(std::string_view role, const Shape& shape) {
    return rewriter_.add_part(part(role),
                              to_float_tensor(shape, std::vector<double>(element_count(shape))));
  }

  ValueId first_state(Recurrent::Input input, std::string_view role) {
    const Shape shape{sizes_.batch, sizes_.hidden};
    return node_.input(input) == kNoValue
               ? zeros(role, shape)
               : rewriter_.reshape(
                     rewriter_.slice(node_.inputs[input], op_.batch_first ? 1 : 0, direction_, 1),
                     shape);
  }

  ValueId rows_of(Recurrent::Input input, int64_t gate) {
    const ValueId own = rewriter_.slice(node_.inputs[input], 0, direction_, 1);
    return rewriter_.slice(own, 1, gate * sizes_.hidden, sizes_.hidden);
  }

  Weights weights_of(Recurrent::Input input, int64_t gate, int64_t first_bias) {
    const ValueId rows = rows_of(input, gate);
    return {rewriter_.reshape(rows, {sizes_.hidden, rewriter_.shape(rows)[2]}),
            node_.input(Recurrent::kBias) == kNoValue
                ? zeros("bias", {1, sizes_.hidden})
                : rows_of(Recurrent::kBias, first_bias + gate)};
  }

  ValueId join(ValueId x, ValueId state) {
    return rewriter_.add(part("operands"), "Concat", {x, state},
                         {{"axis", int64_t{1}}, {kOperandsAttribute, int64_t{1}}});
  }

  ValueId affine(std::string_view role, size_t gate, ValueId operands) {
    return rewriter_.add(part(role), "Gemm", {operands, gates_[gate].matrix, gates_[gate].bias},
                         {{"transB", int64_t{1}}});
  }

  ValueId arithmetic(std::string_view role, const char* type, ValueId a, ValueId b) {
    return rewriter_.add(part(role), type, {a, b});
  }

  Curve gate_curve(size_t function) const {
    const Curve sum =
        std::isinf(op_.clip) ? Curve() : Curve().then(Function::clip, -op_.clip, op_.clip);
    return curve_of(op_.functions[direction_][function], sum);
  }

  ValueId activate(std::string_view role, size_t function, ValueId sum) {
    return add_activation(rewriter_, part(role), sum, gate_curve(function));
  }

  void step_lstm(ValueId x) {
    const ValueId operands = join(x, hidden_);
    const auto gate = [&](const std::string& role, int64_t index) {
      ValueId sum = affine(role + " sum", index, operands);
      if (node_.input(Recurrent::kPeepholes) != kNoValue) {
        const ValueId seen =
            arithmetic(role + " peephole", "Mul", cell_, rows_of(Recurrent::kPeepholes, index));
        sum = arithmetic(role + " total", "Add", sum, seen);
      }
      return activate(role, 0, sum);
    };
    const ValueId input = gate("input gate", 0);
    const ValueId forget =
        op_.input_forget
            ? add_activation(rewriter_, part("forget gate"), input,
                             Curve::of(Function::subtract, std::array{Curve::constant(1), Curve()}))
            : gate("forget gate", 2);
    const ValueId candidate = activate("candidate", 1, affine("candidate sum", 3, operands));
    const ValueId kept = arithmetic("kept", "Mul", forget, cell_);
    cell_ = arithmetic("cell", "Add", kept, arithmetic("added", "Mul", input, candidate));
    const ValueId shown =
        add_activation(rewriter_, part("shown"), cell_, curve_of(op_.functions[direction_][2], {}));
    hidden_ = arithmetic("hidden", "Mul", gate("output gate", 1), shown);
  }

  void step_gru(ValueId x) {
    const ValueId operands = join(x, hidden_);
    const ValueId update = activate("update gate", 0, affine("update gate sum", 0, operands));
    const ValueId reset = activate("reset gate", 0, affine("reset gate sum", 1, operands));
    ValueId sum = kNoValue;
    if (op_.linear_before_reset) {
      const ValueId kept = arithmetic("kept", "Mul", reset, affine("state sum", 3, hidden_));
      sum = arithmetic("candidate sum", "Add", affine("input sum", 2, x), kept);
    } else {
      sum = affine("candidate sum", 2, join(x, arithmetic("kept", "Mul", reset, hidden_)));
    }
    // In this form an update gate of one keeps the state exactly.
    const ValueId candidate = activate("candidate", 1, sum);
    const ValueId change = arithmetic("change", "Sub", hidden_, candidate);
    hidden_ = arithmetic("hidden", "Add", arithmetic("held", "Mul", update, change), candidate);
  }

  const Node& node_;
  const Recurrent& op_;
  Rewriter& rewriter_;
  RecurrentSizes sizes_;
  int64_t direction_;
  ValueId hidden_;
  ValueId cell_;
  std::vector<Weights> gates_;
};

bool can_unroll(const Node& node, const Rewriter& rewriter, const RecurrentSizes& sizes) {
  const auto is_weight = [&](Recurrent::Input input) {
    return node.input(input) == kNoValue ||
           is_finite_constant(rewriter.constant(node.inputs[input]));
  };
  const Tensor lengths = rewriter.constant(node.input(Recurrent::kLengths));
  const bool takes_all_steps =
      node.input(Recurrent::kLengths) == kNoValue ||
      (lengths && std::ranges::count(to_integers(lengths), sizes.steps) == sizes.batch);
  return takes_all_steps && sizes.steps > 0 && sizes.steps <= kMostUnrolledSteps &&
         sizes.inputs > 0 && sizes.inputs + sizes.hidden <= Matrix::kMostTerms &&
         std::ranges::all_of(std::array{Recurrent::kInputWeight, Recurrent::kStateWeight,
                                        Recurrent::kBias, Recurrent::kPeepholes},
                             is_weight);
}

}  // namespace

bool spell_cell(const Node& node, Rewriter& rewriter) {
  const auto* op = operator_as<Recurrent>(node);
  const RecurrentSizes sizes =
      op != nullptr ? op->sizes(rewriter.arguments(node)) : RecurrentSizes();
  if (op == nullptr || !can_unroll(node, rewriter, sizes)) {
    return false;
  }
  // For each output, its blocks of [batch, hidden] in order.
  std::array<std::vector<ValueId>, 3> blocks;
  blocks[0].resize(sizes.steps * sizes.directions);
  for (int64_t direction = 0; direction < sizes.directions; ++direction) {
    Unroller unroller(node, rewriter, direction);
    for (int64_t step = 0; step < sizes.steps; ++step) {
      const int64_t time = op->runs_backwards(direction) ? sizes.steps - 1 - step : step;
      unroller.step(time);
      blocks[0][time * sizes.directions + direction] = unroller.hidden();
    }
    blocks[1].push_back(unroller.hidden());
    blocks[2].push_back(unroller.cell());
  }
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    if (node.outputs[output] != kNoValue) {
      const ValueId joined = rewriter.concat(fmt::format("output {}", output), blocks[output],
                                             op->batch_first ? 1 : 0);
      rewriter.finish(rewriter.reshape(joined, rewriter.shape(node.outputs[output])), output);
    }
  }
  return true;
}

}  // namespace lamina::int16
