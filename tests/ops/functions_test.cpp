#include "ops/functions.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <set>

namespace lamina {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Runs the code as a backend would, rounding every instruction to float32.
float evaluate(const Epilogue& epilogue, float x) {
  std::vector<float> registers;
  const auto read = [&](const Source& source) {
    if (source.kind == Source::Kind::result) {
      return x;
    }
    return source.kind == Source::Kind::instruction ? registers.at(source.index) : source.value;
  };
  for (const auto& [function, sources] : epilogue.code) {
    const double value =
        row_of(function).formula(read(sources[0]), read(sources[1]), read(sources[2]));
    registers.push_back(static_cast<float>(value));
  }
  return registers.back();
}

Epilogue in_primitives(const Epilogue& epilogue) {
  return expand_activations(epilogue, [](Function) { return false; });
}

TEST(Functions, EachRowIsInItsPlace) {
  std::set<std::string_view> names;
  for (int i = 0; i < kFunctionCount; ++i) {
    const auto function = static_cast<Function>(i);
    const FunctionRow& row = row_of(function);
    EXPECT_EQ(row.function, function);
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
    EXPECT_EQ(row.expand != nullptr, function >= Function::relu) << row.name;
    EXPECT_TRUE(std::isnan(row.formula(kNan, 0.5, 2))) << row.name;
  }
}

TEST(Functions, EachExpansionEqualsItsFormula) {
  for (int i = static_cast<int>(Function::relu); i < kFunctionCount; ++i) {
    const FunctionRow& row = row_of(static_cast<Function>(i));
    SCOPED_TRACE(row.name);
    Epilogue named;
    named.emit(row.function, Source::result(), Source::immediate(0.3F), Source::immediate(0.7F));
    const Epilogue expanded = in_primitives(named);
    for (const Instruction& instruction : expanded.code) {
      EXPECT_EQ(row_of(instruction.function).expand, nullptr);
    }
    EXPECT_TRUE(std::isnan(evaluate(expanded, kNan)));
    for (int step = -400; step < 508; ++step) {
      for (const float sign : {-1.0F, 1.0F}) {
        const float x = sign * std::exp2(static_cast<float>(step) / 4);
        const float want = evaluate(named, x);
        // Where a gate closes, the error is relative to the argument and not to the result.
        const float tolerance = 1e-6F * std::abs(want) + 3e-7F * std::min(std::abs(x), 1.0F);
        ASSERT_NEAR(evaluate(expanded, x), want, tolerance) << "at " << x;
      }
    }
  }
}

TEST(Functions, ExpansionKeepsNativeActivationsAndRenumbersSources) {
  Epilogue code{.operands = {7}};
  const Source mish = code.emit(Function::mish, Source::result());
  const Source relu = code.emit(Function::relu, mish);
  code.emit(Function::subtract, relu, mish);

  const Epilogue expanded =
      expand_activations(code, [](Function function) { return function == Function::relu; });
  EXPECT_EQ(expanded.operands, code.operands);
  EXPECT_GT(expanded.code.size(), code.code.size());
  EXPECT_EQ(expanded.code[expanded.code.size() - 2].function, Function::relu);
  EXPECT_FLOAT_EQ(evaluate(expanded, -1), evaluate(code, -1));
}

}  // namespace
}  // namespace lamina
