// Each rewrite fires, keeps the values, and declines when it must.

#include "passes/passes.h"

#include "base/elements.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

using testing::ElementsAre;

class Passes : public testing::Test {
 protected:
  std::string conv(const std::string& input) {
    return m.node("Conv", {input, m.constant(Shape{4, 4, 3, 3}), m.constant(Shape{4})},
                  {{"pads", Shape(4, 1)}});
  }

  std::string normalize(const std::string& input, int64_t channels = 4) {
    const Shape shape{channels};
    return m.node("BatchNormalization", {input, m.constant(shape), m.constant(shape),
                                         m.constant(shape), m.constant(m.uniform(shape, 0.5F, 2))});
  }

  void expect_groups(const Names& groups) {
    EXPECT_EQ(fused_groups(m), groups);
    EXPECT_TRUE(matches_reference(m));
    EXPECT_TRUE(matches_reference(m, {.fuse = false}));
  }

  /// Whether a step reads a tensor whose name starts so.
  bool reads(const std::string& name) {
    return m.load().explain(m.feeds()).find('"' + name) != std::string::npos;
  }

  TestModel m;
  std::string x = m.input(Shape{2, 4, 5, 4});
};

TEST_F(Passes, ConstantsAreFolded) {
  m.output(m.node("Add", {x, m.node("Cos", {m.node("Sin", {m.constant(Shape{4})})})}));
  expect_groups({"Add"});
}

TEST_F(Passes, DeadCodeNeedNotBeSupported) {
  m.node("NoSuchOperator", {m.node("Exp", {x})});
  m.output(m.node("Relu", {x}));
  expect_groups({"Relu"});
}

TEST_F(Passes, ScalesAndShiftsAreFoldedIntoWeights) {
  const std::string factor = m.constant(Shape{4, 1, 1});
  const std::string scaled = m.node("Mul", {factor, normalize(conv(x))});
  m.output(m.node("Div", {m.node("Sub", {m.constant(Shape{1, 4, 1, 1}), scaled}), m.scalar(3)}));
  expect_groups({"Conv+BatchNormalization+Mul+Sub+Div"});
  EXPECT_FALSE(reads(factor + '"'));
}

TEST_F(Passes, NormalisationIsFoldedIntoEveryKindOfWeight) {
  const std::string flat = m.node("Flatten", {x});
  const Names layers = {
      m.node("ConvTranspose", {x, m.constant(Shape{4, 3, 2, 2})}, {{"group", int64_t{2}}}),
      m.node("Conv", {x, m.constant(Shape{6, 2, 1, 1})}, {{"group", int64_t{2}}}),
      m.node("Gemm", {flat, m.constant(Shape{80, 6})}, {{"alpha", 0.5F}}),
      m.node("Gemm", {flat, m.constant(Shape{6, 80}), m.constant(Shape{6})},
             {{"transB", int64_t{1}}})};
  Names normalized;
  for (const std::string& layer : layers) {
    m.output(normalized.emplace_back(normalize(layer, 6)));
  }
  EXPECT_TRUE(matches_reference(m));
  for (const std::string& name : normalized) {
    EXPECT_FALSE(reads(name + ".scale"));
  }
}

TEST_F(Passes, AFoldLeavesASharedWeightAlone) {
  const std::string weight = m.constant(Shape{4, 4, 1, 1});
  m.output(normalize(m.node("Conv", {x, weight})));
  m.output(m.node("Conv", {x, weight}));
  expect_groups({"Conv+BatchNormalization", "Conv"});
}

TEST_F(Passes, AVectorRunsAlongTheWidthAndIsNotFolded) {
  const std::string addend = m.constant(Shape{4});
  m.output(m.node("Add", {conv(x), addend}));
  expect_groups({"Conv+Add"});
  EXPECT_TRUE(reads(addend + '"'));
}

TEST_F(Passes, ADivisionByZeroIsNotFolded) {
  m.output(m.node("Div", {conv(x), m.scalar(0)}));
  expect_groups({"Conv+Div"});
}

TEST_F(Passes, AResidualBlockIsOneStepForEachConvolution) {
  const std::string first = m.node("Relu", {normalize(conv(x))});
  m.output(m.node("Relu", {m.node("Add", {x, normalize(conv(first))})}));
  expect_groups({"Conv+BatchNormalization+Relu", "Conv+BatchNormalization+Add+Relu"});
}

TEST_F(Passes, ASideBranchJoinsTheEpilogue) {
  const std::string side = m.node("Mul", {x, m.scalar(0.5F)});
  m.output(m.node("Tanh", {m.node("Max", {side, conv(x)})}));
  expect_groups({"Mul+Conv+Max+Tanh"});
}

TEST_F(Passes, EachProducerKeepsItsOwnActivation) {
  const std::string first = conv(x);
  m.output(m.node("Add", {first, m.node("Relu", {conv(x)})}));
  expect_groups({"Conv+Relu", "Conv+Add"});
}

TEST_F(Passes, AChainNeedsNoProducer) {
  const std::string shifted = normalize(x);
  m.output(m.node("Mul", {m.node("Exp", {shifted}), m.node("Abs", {shifted})}));
  expect_groups({"BatchNormalization+Exp+Abs+Mul"});
}

TEST_F(Passes, AValueThatIsAnOutputIsNotFusedAway) {
  const std::string inside = conv(x);
  m.output(inside);
  m.output(m.node("Relu", {normalize(inside)}));
  expect_groups({"Conv", "BatchNormalization+Relu"});
}

TEST_F(Passes, AValueWithAnotherReaderIsNotFusedAway) {
  const std::string shared = m.node("Relu", {conv(x)});
  m.output(m.node("Add", {m.node("Tanh", {shared}), m.node("Softmax", {shared})}));
  expect_groups({"Conv+Relu", "Softmax", "Tanh+Add"});
}

TEST_F(Passes, AResultThatGrowsIsNotFused) {
  m.output(m.node("Add", {conv(x), m.input(Shape{3, 2, 4, 5, 4})}));
  expect_groups({"Conv", "Add"});
}

TEST_F(Passes, AConstantOfHigherRankKeepsItsRank) {
  m.output(m.node("Add", {conv(x), m.constant(Shape{1, 1, 1, 1, 1})}));
  expect_groups({"Conv", "Add"});
}

TEST_F(Passes, LongChainsAreCutAtTheBackendsLimits) {
  std::string value = conv(x);
  for (int count = 0; count < 50; ++count) {
    value = m.node("Add", {m.node("Softplus", {value}), m.input(Shape{4, 1, 4})});
  }
  m.output(value);
  EXPECT_THAT(fused_groups(m).size(), testing::AllOf(testing::Gt(1), testing::Lt(8)));
  EXPECT_TRUE(matches_reference(m));
}

TEST_F(Passes, EachProducerTakesAsManyOperandsAsTheLimitAllows) {
  const std::string channels = m.constant(Shape{4});
  for (std::string value : {conv(x), m.node("InstanceNormalization", {x, channels, channels}),
                            m.node("LayerNormalization", {x, channels, channels}),
                            m.node("MatMul", {x, m.constant(Shape{4, 4})})}) {
    for (int count = 0; count < 20; ++count) {
      value = m.node("Sub", {value, m.input(Shape{2, 4, 5, 4})});
    }
    m.output(value);
  }
  EXPECT_TRUE(matches_reference(m));
}

TEST_F(Passes, WithoutFusionEachNodeIsAStep) {
  const std::string padded = m.node("Pad", {x, m.integers({0, 0, 1, 1, 0, 0, 1, 1})});
  m.output(m.node("Relu", {normalize(conv(padded))}));
  EXPECT_THAT(fused_groups(m, {.fuse = false}),
              ElementsAre("Pad", "Conv", "BatchNormalization", "Relu"));
  expect_groups({"Pad+Conv+BatchNormalization+Relu"});
}

TEST_F(Passes, APadThatAConvolutionCannotDoStays) {
  const std::string pads = m.integers({0, 0, 1, 1, 0, 0, 1, 1});
  m.output(conv(m.node("Pad", {x, pads, m.scalar(2)})));
  m.output(conv(m.node("Pad", {x, pads}, {{"mode", std::string("reflect")}})));
  m.output(conv(m.node("Pad", {x, m.integers({0, 0, -1, 1, 0, 0, 1, 1})})));
  m.output(conv(m.node("Pad", {x, m.integers({1, 0, 0, 0, 0, 0, 0, 0})})));
  expect_groups({"Pad", "Conv", "Pad", "Conv", "Pad", "Conv", "Pad", "Conv"});
}

/// The functions that are left of an epilogue once its activations are named.
std::vector<Function> named(const Epilogue& epilogue) {
  Graph graph;
  graph.nodes.emplace_back().epilogue = epilogue;
  name_activations(graph, {{}, [](const Node&) { return true; }});
  std::vector<Function> functions;
  for (const Instruction& instruction : graph.nodes[0].epilogue.code) {
    functions.push_back(instruction.function);
  }
  return functions;
}

TEST(NameActivations, FindsGatedActivationsOfOneValueOnly) {
  using enum Function;
  for (const Source gated : {Source::result(), Source::operand(0)}) {
    const bool same = gated == Source::result();
    Epilogue e;
    e.emit(multiply, e.emit(sigmoid, Source::result()), gated);
    EXPECT_EQ(named(e), same ? std::vector{swish} : (std::vector{sigmoid, multiply}));
    e = {};
    e.emit(multiply, gated, e.emit(tanh, e.emit(softplus, Source::result())));
    EXPECT_EQ(named(e), same ? std::vector{mish} : (std::vector{softplus, tanh, multiply}));
  }
}

TEST(NameActivations, FindsEachSpellingOfGelu) {
  using enum Function;
  const Source x = Source::result();
  const Source half = Source::immediate(0.5F);
  for (const float divisor : {1.41421356F, 1.41F}) {
    for (int spelling = 0; spelling < 3; ++spelling) {
      Epilogue e;
      const Source gate = e.emit(add, e.emit(erf, e.emit(divide, x, Source::immediate(divisor))),
                                 Source::immediate(1));
      const std::array factors{x, half, gate};
      e.emit(multiply, e.emit(multiply, factors[spelling], factors[(spelling + 1) % 3]),
             factors[(spelling + 2) % 3]);
      EXPECT_EQ(named(e) == std::vector{gelu}, divisor != 1.41F);
    }
  }
}

}  // namespace
}  // namespace lamina::test
