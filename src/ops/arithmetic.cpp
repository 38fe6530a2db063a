#include "ops/arithmetic.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/functions.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

int64_t power(const Integers& integers, int64_t base, int64_t exponent, bool negative_exponent) {
  if (negative_exponent) {
    // The fraction is dropped, which leaves something only of one and minus one.
    base = integers.divide(1, base);
  }
  int64_t result = 1;
  for (auto rest = static_cast<std::uint64_t>(exponent); rest != 0; rest /= 2) {
    result = rest % 2 == 1 ? Integers::multiply(result, base) : result;
    base = Integers::multiply(base, base);
  }
  return result;
}

double apply(Reals /*reals*/, Function function, double a, double b, double c, bool /*signed_b*/) {
  return row_of(function).formula(a, b, c);
}

int64_t apply(const Integers& integers, Function function, int64_t a, int64_t b, int64_t c,
              bool signed_b) {
  switch (function) {
    case Function::add:
      return Integers::add(a, b);
    case Function::subtract:
      return Integers::subtract(a, b);
    case Function::multiply:
      return Integers::multiply(a, b);
    case Function::divide:
      return integers.divide(a, b);
    case Function::minimum:
      return integers.minimum(a, b);
    case Function::maximum:
      return integers.maximum(a, b);
    case Function::power:
      return power(integers, a, b, signed_b && b < 0);
    case Function::negate:
      return Integers::subtract(0, a);
    case Function::absolute:
      return integers.absolute(a);
    case Function::relu:
      return integers.maximum(a, 0);
    case Function::clip:
      return integers.minimum(integers.maximum(a, b), c);
    case Function::leaky_relu:
      return integers.less(a, 0) ? Integers::multiply(a, b) : a;
    default:
      fail<Error>("internal error: {} has no form for integers", row_of(function).name);
  }
}

template <class Math>
void evaluate(const Math& math, const Epilogue& program, const Arguments& inputs,
              const Tensor& output) {
  using Number = typename Math::Number;
  std::vector<std::vector<Number>> operands(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs.has(i)) {
      operands[i] = elements_of<Number>(stretched(inputs[i].value, output.shape()));
    }
  }
  // An exponent has a type of its own.
  const bool signed_b = inputs.has(1) && !is_unsigned(inputs[1].dtype);

  std::vector<Number> registers(program.code.size());
  const auto read = [&](const Source& source, int64_t element) -> Number {
    if (source.kind == Source::Kind::operand) {
      return operands[source.index][element];
    }
    if (source.kind == Source::Kind::instruction) {
      return registers[source.index];
    }
    if (std::isinf(source.value)) {
      return source.value < 0 ? math.lowest() : math.highest();
    }
    return static_cast<Number>(source.value);
  };

  std::vector<Number> results(output.size());
  for (int64_t i = 0; i < output.size(); ++i) {
    for (std::size_t step = 0; step < program.code.size(); ++step) {
      const auto& [function, sources] = program.code[step];
      registers[step] = apply(math, function, read(sources[0], i), read(sources[1], i),
                              read(sources[2], i), signed_b);
    }
    results[i] = registers.back();
  }
  store(results, output);
}

}  // namespace

std::vector<TensorType> Arithmetic::infer(const Arguments& inputs) const {
  if (takes_ == Takes::floats) {
    expect_floating(inputs[0]);
  }
  expect_number(inputs[0]);
  expect_same_types(inputs);
  return one_output(inputs[0].dtype, broadcast_all(inputs));
}

void Arithmetic::run(const Arguments& inputs, const Arguments& outputs) const {
  if (is_floating(inputs[0].dtype)) {
    run_on_reals(inputs, outputs);
  } else {
    evaluate(Integers(inputs[0].dtype), program(inputs), inputs, outputs[0].value);
  }
}

double Arithmetic::flops(const Arguments& inputs, const Arguments& outputs) const {
  return static_cast<double>(outputs[0].size()) * static_cast<double>(program(inputs).code.size());
}

void Arithmetic::run_on_reals(const Arguments& inputs, const Arguments& outputs) const {
  evaluate(Reals(), program(inputs), inputs, outputs[0].value);
}

Epilogue Arithmetic::program(const Arguments& inputs) const {
  std::vector<Source> sources;
  sources.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    sources.push_back(inputs.has(i) ? Source::operand(i) : Source());
  }
  Epilogue code;
  express(code, sources);
  return code;
}

}  // namespace lamina
