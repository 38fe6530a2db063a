#include <algorithm>
#include <cmath>

#include "backends/int16/lowering/spellings.h"
#include "base/elements.h"
#include "ops/elementwise.h"
#include "ops/registry.h"
#include "passes/channel_affine.h"
#include "passes/passes.h"

namespace lamina::int16 {
namespace {

/// A longer chain goes on as a new activation, so that designing a PWL stays quick.
constexpr size_t kLongestCurve = 48;

std::optional<float> sole_number(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()
             ? std::optional(static_cast<float>(values[0]))
             : std::nullopt;
}

bool has_endless_steps(Function function) {
  return function == Function::floor || function == Function::ceil || function == Function::round;
}

}  // namespace

ValueId ElementwiseSpeller::number(float value) {
  return rewriter_.add_part("number", make_tensor<float>({}, {value}));
}

std::optional<ElementwiseSpeller::Dependence> ElementwiseSpeller::compose(Function function,
                                                                          const Operands& operands,
                                                                          bool looks_back) const {
  Dependence whole;
  std::array<Curve, 3> curves;
  for (size_t index = 0; index < 3 && operands[index] != kNoValue; ++index) {
    const ValueId id = operands[index];
    if (const Tensor constant = rewriter_.constant(id)) {
      const std::optional<float> value = sole_number(constant);
      if (!value) {
        return std::nullopt;
      }
      curves[index] = Curve::constant(*value);
      continue;
    }
    const auto found = dependences_.find(id);
    const Dependence own =
        looks_back && found != dependences_.end() ? found->second : Dependence{id};
    if (whole.base != kNoValue && whole.base != own.base) {
      return std::nullopt;
    }
    whole.base = own.base;
    add_origins(whole.origins, own.origins);
    curves[index] = own.curve;
  }
  if (whole.base == kNoValue) {
    return std::nullopt;
  }
  const auto stretches = [&](ValueId id) {
    return id != kNoValue && !broadcasts_into(rewriter_.shape(id), rewriter_.shape(whole.base));
  };
  whole.curve = Curve::of(function, curves);
  if (std::ranges::any_of(operands, stretches) || whole.curve.size() > kLongestCurve) {
    return std::nullopt;
  }
  return whole;
}

ValueId ElementwiseSpeller::apply_to_tensors(Function function, ValueId a, ValueId b) {
  using F = Function;
  const auto of = [&](F inner, ValueId x, ValueId y = kNoValue) {
    return x == kNoValue ? kNoValue : apply(inner, {x, y, kNoValue});
  };
  const auto node = [&](const char* type, ValueId y) {
    return rewriter_.add(std::to_string(parts_++), type, {a, y});
  };
  const auto is_unusable = [&](ValueId id) {
    return id == kNoValue ||
           (rewriter_.constant(id) && !is_finite_constant(rewriter_.constant(id)));
  };
  if (is_unusable(a) || is_unusable(b)) {
    return kNoValue;
  }
  switch (function) {
    case F::add:
      return node("Add", b);
    case F::subtract:
      return node("Sub", b);
    case F::multiply:
      return node("Mul", b);
    case F::divide:
      return rewriter_.constant(b)
                 ? apply_to_tensors(F::multiply, a, rewriter_.add("inverse", "Reciprocal", {b}))
                 : kNoValue;
    case F::maximum:
    case F::minimum:
    case F::leaky_relu:
      break;
    default:
      return kNoValue;
  }
  if (function == F::leaky_relu) {
    const ValueId below = of(F::multiply, of(F::minimum, a, number(0)), b);
    return below == kNoValue ? kNoValue : of(F::add, of(F::relu, a), below);
  }
  const ValueId excess = of(F::relu, of(F::subtract, a, b));
  return excess == kNoValue       ? kNoValue
         : function == F::maximum ? of(F::add, excess, b)
                                  : of(F::subtract, a, excess);
}

ValueId ElementwiseSpeller::apply(Function function, const Operands& operands) {
  auto [a, b, c] = operands;
  if (function == Function::power && rewriter_.constant(b).size() == 1 &&
      sole_number(rewriter_.constant(b)) == 2 &&
      broadcasts_into(rewriter_.shape(b), rewriter_.shape(a))) {
    return apply(Function::multiply, {a, a, kNoValue});
  }
  std::optional<Dependence> whole = compose(function, operands, true);
  whole = whole ? whole : compose(function, operands, false);
  if (has_endless_steps(function)) {
    return kNoValue;
  }
  // A scale, a shift and a square are exact as a diagonal, and keep 32 bits.
  const bool is_square = function == Function::multiply && a == b;
  ValueId result = kNoValue;
  if (!whole || whole->curve.is_straight() || is_square) {
    result = function == Function::negate ? apply_to_tensors(Function::multiply, a, number(-1))
                                          : apply_to_tensors(function, a, b);
  } else {
    result = add_activation(rewriter_, std::to_string(parts_++), whole->base, whole->curve);
    add_origins(rewriter_.graph().nodes.back().origins, whole->origins);
  }
  if (whole && result != kNoValue) {
    dependences_[result] = std::move(*whole);
  }
  return result;
}

bool ElementwiseSpeller::spell_normalization(const Node& node) {
  const Shape shape = node.inputs.empty() ? Shape() : rewriter_.shape(node.inputs[0]);
  const auto affine = shape.size() < 2
                          ? std::nullopt
                          : batch_normalization_affine(rewriter_.graph(), node, shape[1]);
  if (!affine) {
    return false;
  }
  Shape channels(shape.size() - 1, 1);
  channels[0] = shape[1];
  const ValueId scaled =
      apply_to_tensors(Function::multiply, node.inputs[0],
                       rewriter_.add_part("scale", to_float_tensor(channels, affine->scale)));
  const ValueId shifted = apply_to_tensors(
      Function::add, scaled, rewriter_.add_part("shift", to_float_tensor(channels, affine->shift)));
  if (shifted != kNoValue) {
    rewriter_.finish(shifted);
  }
  return shifted != kNoValue;
}

bool ElementwiseSpeller::spell(const Node& node) {
  parts_ = 0;
  const auto* op = operator_as<ElementwiseOperator>(node);
  if (op == nullptr) {
    return node.type == "BatchNormalization" && spell_normalization(node);
  }
  if (!fuse_) {
    dependences_.clear();
  }
  std::vector<Source> sources;
  sources.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) {
    if (id != kNoValue && rewriter_.dtype(id) != DType::float32 && !rewriter_.constant(id)) {
      return false;
    }
    sources.push_back(id == kNoValue ? Source() : Source::operand(sources.size()));
  }
  Epilogue program;
  op->express(program, sources);
  std::vector<ValueId> results;
  for (const auto& [function, arguments] : program.code) {
    Operands operands{};
    std::ranges::transform(arguments, operands.begin(), [&](const Source& source) {
      return source.kind == Source::Kind::operand       ? node.inputs[source.index]
             : source.kind == Source::Kind::instruction ? results[source.index]
             : source.kind == Source::Kind::immediate   ? number(source.value)
                                                        : kNoValue;
    });
    if (results.emplace_back(apply(function, operands)) == kNoValue) {
      return false;
    }
  }
  rewriter_.finish(results.back());
  if (auto entry = dependences_.extract(results.back())) {
    add_origins(entry.mapped().origins, node.origins);
    entry.key() = node.outputs[0];
    dependences_.insert(std::move(entry));
  }
  return true;
}

}  // namespace lamina::int16
