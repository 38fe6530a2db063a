// Comparisons, tests and logic, and Where, which chooses by their results.
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// A comparison is the set of orderings for which it is true. With a NaN, none of them holds.
constexpr int kLess = 1;
constexpr int kEqual = 2;
constexpr int kGreater = 4;

class Comparison final : public Operator {
 public:
  explicit Comparison(int orderings) : orderings_(orderings) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_same_types(inputs);
    return one_output(DType::boolean, broadcast_all(inputs));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
      using Number = typename Math::Number;
      const auto a = elements_of<Number>(stretched(inputs[0].value, outputs[0].shape));
      const auto b = elements_of<Number>(stretched(inputs[1].value, outputs[0].shape));
      bool* y = outputs[0].value.data<bool>();
      for (std::size_t i = 0; i < a.size(); ++i) {
        const int ordering = (math.less(a[i], b[i]) ? kLess : 0) | (a[i] == b[i] ? kEqual : 0) |
                             (math.less(b[i], a[i]) ? kGreater : 0);
        y[i] = (ordering & orderings_) != 0;
      }
    });
  }

 private:
  int orderings_;
};

/// IsNaN and IsInf.
class Classify final : public Operator {
 public:
  explicit Classify(const Node& node)
      : nan_(node.type == "IsNaN"),
        positive_(!nan_ && flag(node.attributes, "detect_positive", true)),
        negative_(!nan_ && flag(node.attributes, "detect_negative", true)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    return one_output(DType::boolean, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    bool* y = outputs[0].value.data<bool>();
    for (const double x : to_doubles(inputs[0].value)) {
      *y++ = (nan_ && std::isnan(x)) || (positive_ && x == kInfinity) ||
             (negative_ && x == -kInfinity);
    }
  }

 private:
  bool nan_;
  bool positive_;
  bool negative_;
};

enum class Gate { both, either, one_only, invert };

/// And, Or, Xor and Not on bool, and their bitwise forms on integers.
class Logic final : public Operator {
 public:
  Logic(const Node& node, Gate gate) : gate_(gate), bitwise_(node.type.starts_with("Bitwise")) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    if (bitwise_) {
      expect_integers(inputs[0]);
    } else {
      expect_type(inputs[0], DType::boolean);
    }
    expect_same_types(inputs);
    return one_output(inputs[0].dtype, broadcast_all(inputs));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    std::vector<int64_t> a = to_integers(stretched(inputs[0].value, outputs[0].shape));
    // To invert is to differ from all ones.
    const std::vector<int64_t> b = gate_ == Gate::invert
                                       ? std::vector<int64_t>(a.size(), bitwise_ ? -1 : 1)
                                       : to_integers(stretched(inputs[1].value, outputs[0].shape));
    for (std::size_t i = 0; i < a.size(); ++i) {
      a[i] = gate_ == Gate::both ? a[i] & b[i] : gate_ == Gate::either ? a[i] | b[i] : a[i] ^ b[i];
    }
    store(a, outputs[0].value);
  }

 private:
  Gate gate_;
  bool bitwise_;
};

class Where final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_type(inputs[0], DType::boolean);
    expect_same_type(inputs[1], inputs[2]);
    return one_output(inputs[1].dtype, broadcast_all(inputs));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Shape& shape = outputs[0].shape;
    const std::vector<int64_t> condition = to_integers(stretched(inputs[0].value, shape));
    const Tensor if_true = stretched(inputs[1].value, shape);
    const Tensor if_false = stretched(inputs[2].value, shape);
    for (int64_t i = 0; i < std::ssize(condition); ++i) {
      copy_elements(condition[i] != 0 ? if_true : if_false, i, outputs[0].value, i);
    }
  }
};

}  // namespace

Family logic_operators() {
  return {
      {"And", 2, 2, 1, factory<Logic, Gate::both>},
      {"BitwiseAnd", 2, 2, 1, factory<Logic, Gate::both>},
      {"BitwiseNot", 1, 1, 1, factory<Logic, Gate::invert>},
      {"BitwiseOr", 2, 2, 1, factory<Logic, Gate::either>},
      {"BitwiseXor", 2, 2, 1, factory<Logic, Gate::one_only>},
      {"Equal", 2, 2, 1, factory<Comparison, kEqual>},
      {"Greater", 2, 2, 1, factory<Comparison, kGreater>},
      {"GreaterOrEqual", 2, 2, 1, factory < Comparison, kGreater | kEqual > },
      {"IsInf", 1, 1, 1, factory<Classify>},
      {"IsNaN", 1, 1, 1, factory<Classify>},
      {"Less", 2, 2, 1, factory<Comparison, kLess>},
      {"LessOrEqual", 2, 2, 1, factory < Comparison, kLess | kEqual > },
      {"Not", 1, 1, 1, factory<Logic, Gate::invert>},
      {"Or", 2, 2, 1, factory<Logic, Gate::either>},
      {"Where", 3, 3, 1, factory<Where>},
      {"Xor", 2, 2, 1, factory<Logic, Gate::one_only>},
  };
}

}  // namespace lamina
