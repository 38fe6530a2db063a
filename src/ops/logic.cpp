#include "ops/logic.h"

#include <cstring>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/stretches.h"

namespace lamina {
namespace {

template <int64_t kSize>
void choose_elements(const Arguments& inputs, const Tensor& output) {
  const auto* condition = static_cast<const std::uint8_t*>(inputs[0].value.data());
  const auto* if_true = static_cast<const std::byte*>(inputs[1].value.data());
  const auto* if_false = static_cast<const std::byte*>(inputs[2].value.data());
  auto* y = static_cast<std::byte*>(output.data());
  for_each_stretch(inputs, output.shape(), [=](Stretch stretch) {
    for (int64_t i = 0; i < stretch.count; ++i) {
      std::memcpy(y + (stretch.first + i) * kSize,
                  condition[stretch.at(0, i)] != 0 ? if_true + stretch.at(1, i) * kSize
                                                   : if_false + stretch.at(2, i) * kSize,
                  kSize);
    }
  });
}

}  // namespace

std::vector<TensorType> Comparison::infer(const Arguments& inputs) const {
  expect_same_types(inputs);
  return one_output(DType::boolean, broadcast_all(inputs));
}

void Comparison::run(const Arguments& inputs, const Arguments& outputs) const {
  const bool if_less = relation < Relation::equal;
  const bool if_greater = relation > Relation::equal;
  const bool if_equal = relation != Relation::less && relation != Relation::greater;
  with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
    using Number = typename Math::Number;
    map_pairs<Number>(inputs, outputs[0].value, [=](Number a, Number b) {
      return (if_less && math.less(a, b)) || (if_greater && math.less(b, a)) ||
             (if_equal && a == b);
    });
  });
}

Classify::Classify(const Node& node)
    : nan(node.type == "IsNaN"),
      positive(!nan && flag(node.attributes, "detect_positive", true)),
      negative(!nan && flag(node.attributes, "detect_negative", true)) {}

std::vector<TensorType> Classify::infer(const Arguments& inputs) const {
  expect_floating(inputs[0]);
  return one_output(DType::boolean, inputs[0].shape);
}

void Classify::run(const Arguments& inputs, const Arguments& outputs) const {
  bool* y = outputs[0].value.data<bool>();
  for (const double x : to_doubles(inputs[0].value)) {
    *y++ = (nan && std::isnan(x)) || (positive && x == kInfinity) || (negative && x == -kInfinity);
  }
}

std::vector<TensorType> Logic::infer(const Arguments& inputs) const {
  if (bitwise) {
    expect_integers(inputs[0]);
  } else {
    expect_type(inputs[0], DType::boolean);
  }
  expect_same_types(inputs);
  return one_output(inputs[0].dtype, broadcast_all(inputs));
}

void Logic::run(const Arguments& inputs, const Arguments& outputs) const {
  if (gate == Gate::invert) {
    std::vector<int64_t> x = to_integers(inputs[0].value);
    for (int64_t& value : x) {
      value ^= bitwise ? -1 : 1;
    }
    store(x, outputs[0].value);
    return;
  }
  map_pairs<int64_t>(inputs, outputs[0].value, [this](int64_t a, int64_t b) {
    return gate == Gate::both ? a & b : gate == Gate::either ? a | b : a ^ b;
  });
}

std::vector<TensorType> Where::infer(const Arguments& inputs) const {
  expect_type(inputs[0], DType::boolean);
  expect_same_type(inputs[1], inputs[2]);
  return one_output(inputs[1].dtype, broadcast_all(inputs));
}

void Where::run(const Arguments& inputs, const Arguments& outputs) const {
  const std::size_t size = size_of(outputs[0].dtype);
  const auto choose = size == 1   ? choose_elements<1>
                      : size == 2 ? choose_elements<2>
                      : size == 4 ? choose_elements<4>
                                  : choose_elements<8>;
  choose(inputs, outputs[0].value);
}

Family logic_operators() {
  using Gate = Logic::Gate;
  using Relation = Comparison::Relation;
  return {
      {"And", 2, 2, 1, factory<Logic, Gate::both>},
      {"BitwiseAnd", 2, 2, 1, factory<Logic, Gate::both>},
      {"BitwiseNot", 1, 1, 1, factory<Logic, Gate::invert>},
      {"BitwiseOr", 2, 2, 1, factory<Logic, Gate::either>},
      {"BitwiseXor", 2, 2, 1, factory<Logic, Gate::one_only>},
      {"Equal", 2, 2, 1, factory<Comparison, Relation::equal>},
      {"Greater", 2, 2, 1, factory<Comparison, Relation::greater>},
      {"GreaterOrEqual", 2, 2, 1, factory<Comparison, Relation::greater_or_equal>},
      {"IsInf", 1, 1, 1, factory<Classify>},
      {"IsNaN", 1, 1, 1, factory<Classify>},
      {"Less", 2, 2, 1, factory<Comparison, Relation::less>},
      {"LessOrEqual", 2, 2, 1, factory<Comparison, Relation::less_or_equal>},
      {"Not", 1, 1, 1, factory<Logic, Gate::invert>},
      {"Or", 2, 2, 1, factory<Logic, Gate::either>},
      {"Where", 3, 3, 1, factory<Where>},
      {"Xor", 2, 2, 1, factory<Logic, Gate::one_only>},
  };
}

}  // namespace lamina
