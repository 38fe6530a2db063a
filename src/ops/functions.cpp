#include "ops/functions.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ops/numbers.h"

namespace lamina {
namespace {

using F = Function;

constexpr double kInverseRootTwo = 1 / std::numbers::sqrt2;

// GELU's tanh form is a sigmoid(a (kGeluLinear + kGeluCubic a^2)), since 1 + tanh(u) is
// 2 sigmoid(2 u). That spelling does not cancel for negative a.
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = kGeluLinear * 0.044715;

double sigmoid(double a) {
  return 1 / (1 + std::exp(-a));
}

double clip(double a, double low, double high) {
  return Reals::minimum(Reals::maximum(a, low), high);
}

double elu(double a, double alpha) {
  return a < 0 ? alpha * std::expm1(a) : a;
}

double softplus(double a) {
  return Reals::maximum(a, 0) + std::log1p(std::exp(-std::abs(a)));
}

Source number(double value) {
  return Source::immediate(static_cast<float>(value));
}

Source emit_clip(Epilogue& code, Source a, Source low, Source high) {
  return code.emit(F::minimum, code.emit(F::maximum, a, low), high);
}

/// a < 0 ? alpha (e^exponent - 1) : a
Source emit_elu(Epilogue& code, Source a, Source alpha, Source exponent) {
  const Source negative = code.emit(F::multiply, code.emit(F::expm1, exponent), alpha);
  return code.emit(F::if_negative, a, negative, a);
}

Source emit_hard_sigmoid(Epilogue& code, Source a, Source alpha, Source beta) {
  const Source line = code.emit(F::add, code.emit(F::multiply, a, alpha), beta);
  return emit_clip(code, line, number(0), number(1));
}

Source emit_softplus(Epilogue& code, Source a, Source /*b*/ = {}, Source /*c*/ = {}) {
  const Source decay = code.emit(F::exp, code.emit(F::negate, code.emit(F::absolute, a)));
  const Source bend = code.emit(F::log1p, decay);
  return code.emit(F::add, code.emit(F::maximum, a, number(0)), bend);
}

constexpr std::array<FunctionRow, kFunctionCount> kRows = {{
    {F::add, "add", 2, [](double a, double b, double) { return a + b; }},
    {F::subtract, "subtract", 2, [](double a, double b, double) { return a - b; }},
    {F::multiply, "multiply", 2, [](double a, double b, double) { return a * b; }},
    {F::divide, "divide", 2, [](double a, double b, double) { return a / b; }},
    {F::minimum, "minimum", 2, [](double a, double b, double) { return Reals::minimum(a, b); }},
    {F::maximum, "maximum", 2, [](double a, double b, double) { return Reals::maximum(a, b); }},
    {F::power, "power", 2, [](double a, double b, double) { return std::pow(a, b); }},
    {F::if_negative, "if_negative", 3,
     [](double a, double b, double c) { return std::isnan(a) ? a : (a < 0 ? b : c); }},
    {F::negate, "negate", 1, [](double a, double, double) { return -a; }},
    {F::absolute, "absolute", 1, [](double a, double, double) { return std::abs(a); }},
    {F::square_root, "square_root", 1, [](double a, double, double) { return std::sqrt(a); }},
    {F::exp, "exp", 1, [](double a, double, double) { return std::exp(a); }},
    {F::expm1, "expm1", 1, [](double a, double, double) { return std::expm1(a); }},
    {F::log, "log", 1, [](double a, double, double) { return std::log(a); }},
    {F::log1p, "log1p", 1, [](double a, double, double) { return std::log1p(a); }},
    {F::tanh, "tanh", 1, [](double a, double, double) { return std::tanh(a); }},
    {F::erf, "erf", 1, [](double a, double, double) { return std::erf(a); }},
    {F::sigmoid, "sigmoid", 1, [](double a, double, double) { return sigmoid(a); }},
    {F::floor, "floor", 1, [](double a, double, double) { return std::floor(a); }},
    {F::ceil, "ceil", 1, [](double a, double, double) { return std::ceil(a); }},
    {F::round, "round", 1, [](double a, double, double) { return std::nearbyint(a); }},

    {F::relu, "relu", 1, [](double a, double, double) { return Reals::maximum(a, 0); },
     [](Epilogue& code, Source a, Source, Source) { return code.emit(F::maximum, a, number(0)); }},

    {F::clip, "clip", 3, clip, emit_clip},

    {F::leaky_relu, "leaky_relu", 2, [](double a, double b, double) { return a < 0 ? a * b : a; },
     [](Epilogue& code, Source a, Source b, Source) {
       return code.emit(F::if_negative, a, code.emit(F::multiply, a, b), a);
     }},

    {F::elu, "elu", 2, [](double a, double b, double) { return elu(a, b); },
     [](Epilogue& code, Source a, Source b, Source) { return emit_elu(code, a, b, a); }},

    {F::selu, "selu", 3, [](double a, double b, double c) { return c * elu(a, b); },
     [](Epilogue& code, Source a, Source b, Source c) {
       return code.emit(F::multiply, emit_elu(code, a, b, a), c);
     }},

    {F::celu, "celu", 2,
     [](double a, double b, double) { return a < 0 ? b * std::expm1(a / b) : a; },
     [](Epilogue& code, Source a, Source b, Source) {
       return emit_elu(code, a, b, code.emit(F::divide, a, b));
     }},

    {F::hard_sigmoid, "hard_sigmoid", 3,
     [](double a, double b, double c) { return clip(a * b + c, 0, 1); }, emit_hard_sigmoid},

    {F::hard_swish, "hard_swish", 1,
     [](double a, double, double) { return a * clip(a / 6 + 0.5, 0, 1); },
     [](Epilogue& code, Source a, Source, Source) {
       return code.emit(F::multiply, a, emit_hard_sigmoid(code, a, number(1.0 / 6), number(0.5)));
     }},

    {F::softplus, "softplus", 1, [](double a, double, double) { return softplus(a); },
     emit_softplus},

    {F::softsign, "softsign", 1, [](double a, double, double) { return a / (1 + std::abs(a)); },
     [](Epilogue& code, Source a, Source, Source) {
       return code.emit(F::divide, a, code.emit(F::add, code.emit(F::absolute, a), number(1)));
     }},

    {F::swish, "swish", 1, [](double a, double, double) { return a * sigmoid(a); },
     [](Epilogue& code, Source a, Source, Source) {
       return code.emit(F::multiply, a, code.emit(F::sigmoid, a));
     }},

    {F::mish, "mish", 1, [](double a, double, double) { return a * std::tanh(softplus(a)); },
     [](Epilogue& code, Source a, Source, Source) {
       return code.emit(F::multiply, a, code.emit(F::tanh, emit_softplus(code, a)));
     }},

    {F::gelu, "gelu", 1,
     [](double a, double, double) { return a / 2 * std::erfc(-a * kInverseRootTwo); },
     [](Epilogue& code, Source a, Source, Source) {
       const Source erf = code.emit(F::erf, code.emit(F::multiply, a, number(kInverseRootTwo)));
       const Source gate = code.emit(F::add, code.emit(F::multiply, erf, number(0.5)), number(0.5));
       return code.emit(F::multiply, a, gate);
     }},

    {F::gelu_tanh, "gelu_tanh", 1,
     [](double a, double, double) { return a * sigmoid(a * (kGeluLinear + kGeluCubic * a * a)); },
     [](Epilogue& code, Source a, Source, Source) {
       const Source bend = code.emit(F::multiply, code.emit(F::multiply, a, a), number(kGeluCubic));
       const Source slope = code.emit(F::add, bend, number(kGeluLinear));
       return code.emit(F::multiply, a, code.emit(F::sigmoid, code.emit(F::multiply, a, slope)));
     }},
}};

}  // namespace

const FunctionRow& row_of(Function function) {
  return kRows[static_cast<std::size_t>(function)];
}

Epilogue expand_activations(const Epilogue& epilogue, FunctionRef<bool(Function)> is_native) {
  Epilogue expanded{.operands = epilogue.operands};
  std::vector<Source> moved;
  for (auto [function, arguments] : epilogue.code) {
    for (Source& argument : arguments) {
      if (argument.kind == Source::Kind::instruction) {
        argument = moved[argument.index];
      }
    }
    const auto [a, b, c] = arguments;
    const auto expand = row_of(function).expand;
    moved.push_back(expand == nullptr || is_native(function) ? expanded.emit(function, a, b, c)
                                                             : expand(expanded, a, b, c));
  }
  return expanded;
}

}  // namespace lamina
