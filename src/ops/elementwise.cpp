#include "ops/elementwise.h"

#include <limits>

#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/functions.h"
#include "ops/stretches.h"

namespace lamina {
namespace {

using F = Function;
using Sources = std::span<const Source>;

constexpr auto kFloats = Arithmetic::Takes::floats;
constexpr auto kNumbers = Arithmetic::Takes::numbers;

Source parameter(const Node& node, std::string_view name, float otherwise) {
  return Source::immediate(node.attributes.get<float>(name, otherwise));
}

/// One instruction on one input. Any further arguments come from attributes.
class Unary final : public Arithmetic {
 public:
  explicit Unary(Function function, Takes takes = kFloats, Source b = {}, Source c = {})
      : Arithmetic(takes), function_(function), b_(b), c_(c) {}

  Source express(Epilogue& code, Sources inputs) const override {
    return code.emit(function_, inputs[0], b_, c_);
  }

 private:
  Function function_;
  Source b_;
  Source c_;
};

/// Combines its inputs from left to right.
class Fold : public Arithmetic {
 public:
  explicit Fold(Function function, Takes takes = kNumbers)
      : Arithmetic(takes), function_(function) {}

  Source express(Epilogue& code, Sources inputs) const override {
    if (inputs.size() == 1) {
      return code.emit(F::multiply, inputs[0], Source::immediate(1));
    }
    Source result = inputs[0];
    for (const Source& next : inputs.subspan(1)) {
      result = code.emit(function_, result, next);
    }
    return result;
  }

 protected:
  Function function() const { return function_; }

 private:
  Function function_;
};

/// Add, Sub, Mul and Div. Exporters compute sizes with these, so planning runs them by the hundred.
class Binary final : public Fold {
 public:
  using Fold::Fold;

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    if (is_floating(inputs[0].dtype)) {
      const auto formula = row_of(function()).formula;
      map_pairs<double>(inputs, outputs[0].value,
                        [=](double a, double b) { return formula(a, b, 0); });
      return;
    }
    const Integers integers(inputs[0].dtype);
    map_pairs<int64_t>(inputs, outputs[0].value, [&, kind = function()](int64_t a, int64_t b) {
      return kind == F::add        ? Integers::add(a, b)
             : kind == F::subtract ? Integers::subtract(a, b)
             : kind == F::multiply ? Integers::multiply(a, b)
                                   : integers.divide(a, b);
    });
  }
};

class Mean final : public Fold {
 public:
  Mean() : Fold(F::add, kFloats) {}

  Source express(Epilogue& code, Sources inputs) const override {
    return code.emit(F::divide, Fold::express(code, inputs),
                     Source::immediate(static_cast<float>(inputs.size())));
  }
};

/// The exponent may have another type than the base.
class Pow final : public Fold {
 public:
  Pow() : Fold(F::power) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_number(inputs[0]);
    expect_number(inputs[1]);
    return one_output(inputs[0].dtype, broadcast_all(inputs));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    if (is_floating(inputs[1].dtype)) {
      run_on_reals(inputs, outputs);
    } else {
      Fold::run(inputs, outputs);
    }
  }
};

class PRelu final : public Fold {
 public:
  PRelu() : Fold(F::leaky_relu) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_broadcasts_into(inputs[1], inputs[0].shape);
    return Fold::infer(inputs);
  }
};

class Clip final : public Arithmetic {
 public:
  Clip() : Arithmetic(kNumbers) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    for (const std::size_t bound : {1, 2}) {
      if (inputs.has(bound)) {
        expect_one_element(inputs[bound]);
        expect_broadcasts_into(inputs[bound], inputs[0].shape);
      }
    }
    return Arithmetic::infer(inputs);
  }

  Source express(Epilogue& code, Sources inputs) const override {
    constexpr float kNoBound = std::numeric_limits<float>::infinity();
    const auto bound = [&](std::size_t index, float otherwise) {
      const bool present = index < inputs.size() && inputs[index].kind != Source::Kind::none;
      return present ? inputs[index] : Source::immediate(otherwise);
    };
    return code.emit(F::clip, inputs[0], bound(1, -kNoBound), bound(2, kNoBound));
  }
};

class Reciprocal final : public Arithmetic {
 public:
  Reciprocal() : Arithmetic(kFloats) {}

  Source express(Epilogue& code, Sources inputs) const override {
    return code.emit(F::divide, Source::immediate(1), inputs[0]);
  }
};

class Swish final : public Arithmetic {
 public:
  explicit Swish(const Node& node) : Arithmetic(kFloats), alpha_(parameter(node, "alpha", 1)) {}

  Source express(Epilogue& code, Sources inputs) const override {
    if (alpha_.value == 1) {
      return code.emit(F::swish, inputs[0]);
    }
    const Source gate = code.emit(F::sigmoid, code.emit(F::multiply, inputs[0], alpha_));
    return code.emit(F::multiply, inputs[0], gate);
  }

 private:
  Source alpha_;
};

class ThresholdedRelu final : public Arithmetic {
 public:
  explicit ThresholdedRelu(const Node& node)
      : Arithmetic(kFloats), alpha_(parameter(node, "alpha", 1)) {}

  Source express(Epilogue& code, Sources inputs) const override {
    return code.emit(F::if_negative, code.emit(F::subtract, alpha_, inputs[0]), inputs[0],
                     Source::immediate(0));
  }

 private:
  Source alpha_;
};

OperatorPointer leaky_relu(const Node& node) {
  return make<Unary>(F::leaky_relu, kFloats, parameter(node, "alpha", 0.01F));
}

OperatorPointer elu(const Node& node) {
  return make<Unary>(F::elu, kFloats, parameter(node, "alpha", 1));
}

OperatorPointer celu(const Node& node) {
  return make<Unary>(F::celu, kFloats, parameter(node, "alpha", 1));
}

OperatorPointer selu(const Node& node) {
  return make<Unary>(F::selu, kFloats, parameter(node, "alpha", 1.67326319217681884765625F),
                     parameter(node, "gamma", 1.05070102214813232421875F));
}

OperatorPointer hard_sigmoid(const Node& node) {
  return make<Unary>(F::hard_sigmoid, kFloats, parameter(node, "alpha", 0.2F),
                     parameter(node, "beta", 0.5F));
}

OperatorPointer gelu(const Node& node) {
  const bool exact = choice(node.attributes, "approximate", {"none", "tanh"}) == 0;
  return make<Unary>(exact ? F::gelu : F::gelu_tanh);
}

}  // namespace

Family elementwise_operators() {
  return {
      {"Abs", 1, 1, 1, factory<Unary, F::absolute, kNumbers>},
      {"Add", 2, 2, 1, factory<Binary, F::add>},
      {"Ceil", 1, 1, 1, factory<Unary, F::ceil>},
      {"Celu", 1, 1, 1, celu},
      {"Clip", 1, 3, 1, factory<Clip>},
      {"Div", 2, 2, 1, factory<Binary, F::divide>},
      {"Elu", 1, 1, 1, elu},
      {"Erf", 1, 1, 1, factory<Unary, F::erf>},
      {"Exp", 1, 1, 1, factory<Unary, F::exp>},
      {"Expm1", 1, 1, 1, factory<Unary, F::expm1>},
      {"Floor", 1, 1, 1, factory<Unary, F::floor>},
      {"Gelu", 1, 1, 1, gelu},
      {"HardSigmoid", 1, 1, 1, hard_sigmoid},
      {"HardSwish", 1, 1, 1, factory<Unary, F::hard_swish>},
      {"LeakyRelu", 1, 1, 1, leaky_relu},
      {"Log", 1, 1, 1, factory<Unary, F::log>},
      {"Log1p", 1, 1, 1, factory<Unary, F::log1p>},
      {"Max", 1, kAnyNumber, 1, factory<Fold, F::maximum>},
      {"Mean", 1, kAnyNumber, 1, factory<Mean>},
      {"Min", 1, kAnyNumber, 1, factory<Fold, F::minimum>},
      {"Mish", 1, 1, 1, factory<Unary, F::mish>},
      {"Mul", 2, 2, 1, factory<Binary, F::multiply>},
      {"Neg", 1, 1, 1, factory<Unary, F::negate, kNumbers>},
      {"PRelu", 2, 2, 1, factory<PRelu>},
      {"Pow", 2, 2, 1, factory<Pow>},
      {"Reciprocal", 1, 1, 1, factory<Reciprocal>},
      {"Relu", 1, 1, 1, factory<Unary, F::relu, kNumbers>},
      {"Round", 1, 1, 1, factory<Unary, F::round>},
      {"Selu", 1, 1, 1, selu},
      {"Sigmoid", 1, 1, 1, factory<Unary, F::sigmoid>},
      {"Softplus", 1, 1, 1, factory<Unary, F::softplus>},
      {"Softsign", 1, 1, 1, factory<Unary, F::softsign>},
      {"Sqrt", 1, 1, 1, factory<Unary, F::square_root>},
      {"Sub", 2, 2, 1, factory<Binary, F::subtract>},
      {"Sum", 1, kAnyNumber, 1, factory<Fold, F::add>},
      {"Swish", 1, 1, 1, factory<Swish>},
      {"Tanh", 1, 1, 1, factory<Unary, F::tanh>},
      {"ThresholdedRelu", 1, 1, 1, factory<ThresholdedRelu>},
  };
}

}  // namespace lamina
