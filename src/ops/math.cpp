#include "ops/math.h"

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/stretches.h"

namespace lamina {
namespace {

class RealFunction final : public Pointwise {
 public:
  explicit RealFunction(double (*formula)(double)) : formula_(formula) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    return Pointwise::infer(inputs);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    std::vector<double> x = to_doubles(inputs[0].value);
    for (double& value : x) {
      value = formula_(value);
    }
    store(x, outputs[0].value);
  }

 private:
  double (*formula_)(double);
};

template <double (*kFormula)(double)>
OperatorPointer real_function(const Node& /*node*/) {
  return make<RealFunction>(kFormula);
}

class Sign final : public Pointwise {
 public:
  void run(const Arguments& inputs, const Arguments& outputs) const override {
    std::vector<double> x = to_doubles(inputs[0].value);
    for (double& value : x) {
      value = value > 0 ? 1 : value < 0 ? -1 : value;
    }
    store(x, outputs[0].value);
  }
};

double remainder_of(Reals /*reals*/, double a, double b, bool truncates) {
  const double rest = std::fmod(a, b);
  if (truncates) {
    return rest;
  }
  return rest == 0 ? std::copysign(0, b) : (rest < 0) == (b < 0) ? rest : rest + b;
}

int64_t remainder_of(const Integers& integers, int64_t a, int64_t b, bool truncates) {
  const int64_t quotient = truncates ? integers.divide(a, b) : integers.divide_down(a, b);
  return Integers::subtract(a, Integers::multiply(quotient, b));
}

}  // namespace

std::vector<TensorType> Pointwise::infer(const Arguments& inputs) const {
  expect_number(inputs[0]);
  expect_same_types(inputs);
  return one_output(inputs[0].dtype, broadcast_all(inputs));
}

double Pointwise::flops(const Arguments& /*inputs*/, const Arguments& outputs) const {
  return static_cast<double>(outputs[0].size());
}

Mod::Mod(const Node& node) : truncates(flag(node.attributes, "fmod")) {}

void Mod::run(const Arguments& inputs, const Arguments& outputs) const {
  with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
    using Number = typename Math::Number;
    map_pairs<Number>(inputs, outputs[0].value,
                      [&](Number a, Number b) { return remainder_of(math, a, b, truncates); });
  });
}

Family math_operators() {
  return {
      {"Acos", 1, 1, 1, real_function<std::acos>},
      {"Acosh", 1, 1, 1, real_function<std::acosh>},
      {"Asin", 1, 1, 1, real_function<std::asin>},
      {"Asinh", 1, 1, 1, real_function<std::asinh>},
      {"Atan", 1, 1, 1, real_function<std::atan>},
      {"Atanh", 1, 1, 1, real_function<std::atanh>},
      {"Cos", 1, 1, 1, real_function<std::cos>},
      {"Cosh", 1, 1, 1, real_function<std::cosh>},
      {"Mod", 2, 2, 1, factory<Mod>},
      {"Sign", 1, 1, 1, factory<Sign>},
      {"Sin", 1, 1, 1, real_function<std::sin>},
      {"Sinh", 1, 1, 1, real_function<std::sinh>},
      {"Tan", 1, 1, 1, real_function<std::tan>},
  };
}

}  // namespace lamina
