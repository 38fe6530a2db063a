// The fusions of transformers fire, keep the values, and decline when they must.

#include <algorithm>

#include "passes/passes.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

using testing::Contains;
using testing::Not;

class TransformerPasses : public testing::Test {
 protected:
  std::string op(const std::string& type, const std::string& a, const std::string& b = "") {
    return m.node(type, b.empty() ? Names{a} : Names{a, b});
  }

  std::string transposed(const std::string& value, const Shape& order) {
    return m.node("Transpose", {value}, {{"perm", order}});
  }

  std::string reshaped(const std::string& value, const Shape& shape) {
    return op("Reshape", value, m.integers(shape));
  }

  std::string mean(const std::string& value, const Shape& axes = {-1}) {
    return op("ReduceMean", value, m.integers(axes));
  }

  /// Of [2, tokens, 32].
  std::string heads(const std::string& value, const Shape& order = {0, 2, 1, 3}) {
    return transposed(reshaped(value, {2, -1, 4, 8}), order);
  }

  std::string scores() { return op("MatMul", heads(x), heads(x, {0, 2, 3, 1})); }

  std::string attend(const std::string& scores) {
    return op("MatMul", op("Softmax", scores), heads(x));
  }

  std::string root_mean_square(const std::string& value, const Shape& axes = {-1}) {
    return op("Sqrt", op("Add", mean(op("Pow", value, m.scalar(2)), axes), m.scalar(1e-5F)));
  }

  /// The kernels that do work, once the values have been checked.
  Names kernels() {
    EXPECT_TRUE(matches_reference(m, m.load(), m.feeds()));
    Names names = kernels_of(m);
    std::erase(names, "view");
    return names;
  }

  /// Runs one session with each count of tokens in turn.
  void expect_other_lengths_match(const Shape& lengths) {
    const Session session = m.load();
    for (const int64_t tokens : lengths) {
      const Feeds feeds{{x, m.uniform({2, tokens, 32})}};
      EXPECT_TRUE(matches_reference(m, session, feeds)) << tokens;
    }
  }

  TestModel m;
  std::string x = m.input(Shape{2, 10, 32});
};

TEST_F(TransformerPasses, AttentionAndTheViewsAroundItAreOneStep) {
  const std::string masked =
      op("Add", op("Div", scores(), m.scalar(3)), m.input(Shape{2, 1, 1, 10}));
  m.output(op("Relu", reshaped(transposed(attend(masked), {0, 2, 1, 3}), {2, -1, 32})));
  EXPECT_EQ(kernels(), (Names{"attention", "elementwise"}));
  EXPECT_THAT(fused_groups(m), Contains(testing::HasSubstr("MatMul+Div+")));
  EXPECT_THAT(kernels_of(m, {.fuse = false}), Not(Contains("attention")));
}

TEST_F(TransformerPasses, AScaleThatFollowsFromASizeFollowsEachNewSize) {
  const std::string raw = scores();
  const std::string length = op("Gather", op("Shape", raw), m.integers({3}));
  m.output(attend(op("Div", raw, m.node("Cast", {length}, {{"to", int64_t{1}}}))));
  EXPECT_EQ(kernels(), Names{"attention"});
  expect_other_lengths_match({10, 33, 2, 1, 0, 7});
}

TEST_F(TransformerPasses, RepeatedHeadsAreNotCopied) {
  const auto repeated = [&] {
    const std::string few = m.input(Shape{2, 2, 1, 7, 8});
    return reshaped(op("Expand", few, m.integers({2, 2, 2, 7, 8})), {2, 4, 7, 8});
  };
  const std::string keys =
      reshaped(transposed(reshaped(repeated(), {8, 7, 8}), {0, 2, 1}), {2, 4, 8, 7});
  const std::string raw = op("MatMul", heads(x), op("Mul", keys, m.scalar(0.5F)));
  m.output(op("MatMul", op("Softmax", raw), repeated()));
  EXPECT_EQ(kernels(), Names{"attention"});
}

TEST_F(TransformerPasses, AMaskMayBeAddedInAnotherGroupingOfTheHeads) {
  const std::string biased = op("Add", scores(), m.constant(Shape{4, 10, 10}));
  const std::string shifted =
      op("Add", reshaped(biased, {2, 2, 2, 10, 10}), m.constant(Shape{2, 1, 10, 10}));
  m.output(attend(reshaped(shifted, {2, 4, 10, 10})));
  EXPECT_EQ(kernels(), Names{"attention"});
}

TEST_F(TransformerPasses, AReshapeThatKeepsTheMatricesOnlyAtOneSizeIsGuarded) {
  const std::string raw = scores();
  const std::string weights = op("Softmax", reshaped(raw, {-1, 4, 10, 10}));
  m.output(op("MatMul", weights,
              m.node("Slice", {m.node("Slice", {heads(x), m.integers({0}), m.integers({1})}),
                               m.integers({0}), m.integers({10}), m.integers({2})})));
  EXPECT_EQ(kernels(), Names{"attention"});
  expect_other_lengths_match({10, 20, 10});
}

TEST_F(TransformerPasses, TheGuardAgainstNanIsKept) {
  const Tensor mask = m.uniform({10, 10});
  std::fill_n(mask.data<float>(), 10, -std::numeric_limits<float>::infinity());
  mask.data<float>()[25] = std::numeric_limits<float>::quiet_NaN();
  mask.data<float>()[99] = std::numeric_limits<float>::infinity();
  m.output(attend(op("Add", scores(), m.input(mask))));
  const std::string weights = op("Softmax", op("Add", scores(), m.input(mask)));
  m.output(op("MatMul", m.node("Where", {op("IsNaN", weights), m.scalar(0), weights}), heads(x)));
  EXPECT_EQ(kernels(), Names(2, "attention"));
}

TEST_F(TransformerPasses, WhatIsNotQuiteAttentionIsLeftAlone) {
  const std::string shown = op("Softmax", scores());
  m.output(shown);
  m.output(op("MatMul", shown, heads(x)));
  const std::string shared = scores();
  m.output(op("Relu", shared));
  m.output(attend(shared));
  const std::string twice = op("Softmax", scores());
  m.output(op("MatMul", twice, twice));
  m.output(op("MatMul", m.node("Softmax", {scores()}, {{"axis", int64_t{2}}}), heads(x)));
  m.output(op("MatMul", op("LogSoftmax", scores()), heads(x)));
  m.output(attend(op("Mul", op("Add", scores(), m.input(Shape{10})), m.scalar(2))));
  m.output(attend(op("Mul", scores(), m.input(Shape{10}))));
  m.output(attend(op("Div", m.scalar(0.01F), op("Add", scores(), m.scalar(20)))));
  m.output(attend(op("Add", scores(), m.input(Shape{3, 1, 1, 1, 10}))));
  m.output(op("MatMul", op("Softmax", scores()), m.constant(Shape{10, 3})));
  const std::string weights = op("Softmax", scores());
  m.output(op("MatMul", m.node("Where", {op("IsNaN", weights), m.scalar(1), weights}), heads(x)));
  EXPECT_THAT(kernels(), Not(Contains("attention")));
}

TEST_F(TransformerPasses, LayerNormalizationIsFound) {
  for (const Shape& axes : {Shape{-1}, Shape{1, 2}}) {
    const std::string centred = op("Sub", x, mean(x, axes));
    const std::string plain = op("Div", centred, root_mean_square(centred, axes));
    m.output(axes.size() > 1
                 ? plain
                 : op("Add", op("Mul", plain, m.constant(Shape{32})), m.constant(Shape{32})));
  }
  EXPECT_EQ(kernels(), Names(2, "layer_normalization"));
  expect_other_lengths_match({10, 3, 1});
}

TEST_F(TransformerPasses, RmsNormalizationIsFoundInEachSpelling) {
  const auto cast = [&](const std::string& value) {
    return m.node("Cast", {value}, {{"to", int64_t{1}}});
  };
  m.output(op("Div", x, root_mean_square(x)));
  m.output(op("Mul", op("Reciprocal", root_mean_square(x)), x));
  const std::string inverse = op("Div", m.scalar(1), root_mean_square(x));
  m.output(op("Mul", m.constant(Shape{32}), cast(op("Mul", x, inverse))));
  const std::string variance = op("Add", m.scalar(0.1F), mean(op("Mul", x, x)));
  m.output(op("Mul", x, op("Pow", variance, m.scalar(-0.5F))));
  EXPECT_EQ(kernels(), Names(4, "rms_normalization"));
}

TEST_F(TransformerPasses, ACentringThatOthersNeedOrThatRunsOverOtherAxesStays) {
  const std::string shared = op("Sub", x, mean(x));
  m.output(shared);
  m.output(op("Div", shared, root_mean_square(shared)));
  const std::string across = op("Sub", x, mean(x, {1, 2}));
  m.output(op("Div", across, root_mean_square(across)));
  EXPECT_THAT(kernels(), Not(Contains("layer_normalization")));
}

TEST_F(TransformerPasses, WhatIsNotQuiteANormalizationIsLeftAlone) {
  m.output(op("Div", x, root_mean_square(x, {1})));
  m.output(op("Div", op("Relu", x), root_mean_square(x)));
  m.output(op("Div", root_mean_square(x), x));
  m.output(op("Mul", x, op("Div", m.scalar(2), root_mean_square(x))));
  m.output(op("Div", x, op("Sqrt", op("Add", mean(op("Pow", x, m.scalar(4))), m.scalar(1)))));
  const std::string shown = root_mean_square(x);
  m.output(shown);
  m.output(op("Div", x, shown));
  EXPECT_THAT(kernels(), Not(Contains("rms_normalization")));
}

/// The functions that are left of x / 2 (1 + tanh(inner)).
std::vector<Function> named_tanh_gelu(FunctionRef<Source(Epilogue&, Source)> inner) {
  Graph graph;
  Epilogue& code = graph.nodes.emplace_back().epilogue;
  const Source x = Source::result();
  const Source curve = code.emit(Function::tanh, inner(code, x));
  const Source gate = code.emit(Function::add, curve, Source::immediate(1));
  code.emit(Function::multiply, code.emit(Function::multiply, x, Source::immediate(0.5F)), gate);
  name_activations(graph, {{}, [](const Node& /*node*/) { return true; }});
  std::vector<Function> functions(code.code.size());
  std::ranges::transform(code.code, functions.begin(), &Instruction::function);
  return functions;
}

TEST(TanhGelu, IsOneInstructionInEachSpellingAndOnlyThen) {
  using enum Function;
  const auto number = Source::immediate;
  const auto with_power = [&](float exponent, float cubic) {
    return named_tanh_gelu([&](Epilogue& code, Source x) {
      const Source bend = code.emit(multiply, code.emit(power, x, number(exponent)), number(cubic));
      return code.emit(multiply, code.emit(add, x, bend), number(0.7978846F));
    });
  };
  const auto factored = named_tanh_gelu([&](Epilogue& code, Source x) {
    const Source bend = code.emit(multiply, code.emit(multiply, x, number(0.044715F)), x);
    return code.emit(multiply, code.emit(multiply, x, number(0.7978846F)),
                     code.emit(add, bend, number(1)));
  });
  EXPECT_EQ(with_power(3, 0.044715F), std::vector{gelu_tanh});
  EXPECT_EQ(factored, std::vector{gelu_tanh});
  EXPECT_THAT(with_power(2, 0.044715F), Not(Contains(gelu_tanh)));
  EXPECT_THAT(with_power(3, 0.0447F), Not(Contains(gelu_tanh)));
}

}  // namespace
}  // namespace lamina::test
