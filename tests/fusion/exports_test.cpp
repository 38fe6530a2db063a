// What exporters put between a producer and its activation does not keep them apart.

#include <limits>

#include "base/elements.h"
#include "fusion/fixture.h"

namespace lamina::test {
namespace {

class Exports : public OnEachTarget {
 protected:
  std::string conv() { return m.node("Conv", {x, m.constant(Shape{4, 4, 1, 1})}); }

  std::string transposed(const std::string& value) {
    return m.node("Transpose", {value}, {{"perm", Shape{0, 2, 3, 1}}});
  }

  std::string boolean(bool value) { return m.constant(make_tensor<bool>({}, {value})); }

  void expect_groups(const Names& groups) {
    EXPECT_EQ(fused_groups(m, options()), groups);
    EXPECT_TRUE(matches_reference(m, options()));
    EXPECT_TRUE(matches_reference(m, options(false)));
  }

  void expect_other_sizes_match() {
    const Session session = m.load(options());
    for (const Shape& shape : {Shape{2, 4, 5, 3}, {3, 4, 2, 7}, {1, 4, 1, 1}}) {
      EXPECT_TRUE(matches_reference(m, session, {{x, m.uniform(shape)}}));
    }
  }

  /// Numbers on and around the thresholds, and those that are not finite.
  std::string awkward_input() {
    using Limits = std::numeric_limits<float>;
    return m.input(make_tensor<float>({9}, {-2, -0.5F, 0, 0.25F, 0.5F, 3, Limits::infinity(),
                                            -Limits::infinity(), Limits::quiet_NaN()}));
  }

  TestModel m;
  std::string x = m.input(Shape{2, 4, 5, 3});
};

TEST_P(Exports, NodesThatChangeNothingAreSkipped) {
  std::string value = m.node("Identity", {conv()});
  value = m.node("Dropout", {value});
  value = m.node("Dropout", {m.node("Relu", {value}), m.scalar(0.5F), boolean(false)});
  value = m.nodes("Dropout", {value, m.scalar(0.5F)}, 2)[0];
  value = m.node("Cast", {value}, {{"to", int64_t{1}}});
  m.output(m.node("Identity", {m.node("Add", {m.node("CastLike", {value, x}), x})}));
  expect_groups({"Conv+Identity+Dropout+Relu+Dropout+Dropout+Cast+CastLike+Add+Identity"});
}

TEST_P(Exports, BothSidesOfAnIdentityMayBeOutputs) {
  const std::string inside = conv();
  const std::string same = m.node("Identity", {m.node("Identity", {inside})});
  m.output(inside);
  m.output(same);
  m.output(m.node("Relu", {same}));
  expect_groups({"Conv+Identity", "Identity", "Relu"});
}

TEST_P(Exports, AStepDoesNotAnswerForANodeOfWhichItSkipsOnlyACast) {
  m.output(m.node("Shrink", {conv()}));
  EXPECT_EQ(fused_groups(m, options()).front(), "Conv");
  EXPECT_TRUE(matches_reference(m, options()));
}

TEST_P(Exports, ADropoutThatTrainsIsRefused) {
  m.output(m.node("Dropout", {conv(), m.scalar(0.5F), boolean(true)}));
  EXPECT_THROW(m.load(options()).run(m.feeds()), Unsupported);
}

TEST_P(Exports, ACastThatRoundsStays) {
  const std::string whole = m.node("Cast", {conv()}, {{"to", int64_t{6}}});
  m.output(m.node("Relu", {m.node("Cast", {whole}, {{"to", int64_t{1}}})}));
  expect_groups({"Conv", "Cast", "Cast", "Relu"});
}

TEST_P(Exports, ANumberMayTakeItsTypeFromTheResult) {
  const std::string inside = conv();
  m.output(m.node("Max", {inside, m.node("CastLike", {m.integers({0}), inside})}));
  expect_groups({"Conv+Max"});
}

TEST_P(Exports, AValueThatIsOnlyMeasuredIsStillFusedAway) {
  const std::string inside = conv();
  const std::string zeros = m.node("ConstantOfShape", {m.node("Shape", {inside})});
  const std::string sum = m.node("Add", {inside, zeros});
  const std::string sizes = m.node("Shape", {sum});
  m.output(m.node("Reshape", {transposed(m.node("Softmax", {m.node("Relu", {sum})})), sizes}));
  expect_groups({"Conv+Add+Relu", "Softmax", "Transpose", "Reshape"});
  expect_other_sizes_match();
}

TEST_P(Exports, ANormalisationMayFollowTheResidual) {
  const std::string mean = m.constant(Shape{4});
  const std::string variance = m.constant(m.uniform({4}, 0.5F, 2));
  const std::string sum = m.node("Add", {x, conv()});
  m.output(m.node("Relu", {m.node("BatchNormalization", {sum, variance, mean, mean, variance})}));
  expect_groups({"Conv+Add+BatchNormalization+Relu"});
}

TEST_P(Exports, ActivationsMayBeSpelledWithWhere) {
  const std::string first = conv();
  const std::string large = m.node("Greater", {first, m.scalar(1)});
  m.output(m.node("Where", {large, first, m.node("Softplus", {first})}));
  const std::string second = conv();
  const std::string curve = m.node("Sub", {m.node("Exp", {second}), m.scalar(1)});
  m.output(m.node("Where", {m.node("GreaterOrEqual", {second, m.scalar(0)}), second, curve}));
  expect_groups({"Conv+Greater+Softplus+Where", "Conv+Exp+Sub+GreaterOrEqual+Where"});
}

TEST_P(Exports, EachComparisonKeepsItsMeaningAtTheThresholdAndForNan) {
  const std::string v = awkward_input();
  Names groups;
  for (const std::string type : {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
    for (const float threshold : {0.F, 0.5F}) {
      for (const bool number_first : {false, true}) {
        const std::string number = m.scalar(threshold);
        const std::string test = m.node(type, number_first ? Names{number, v} : Names{v, number});
        m.output(m.node("Where", {test, m.scalar(7), m.node("Neg", {v})}));
        groups.push_back(type + "+Neg+Where");
      }
    }
  }
  expect_groups(groups);
}

TEST_P(Exports, AWhereThatReplacesNanStays) {
  const std::string v = awkward_input();
  const auto choose = [&](const std::string& otherwise, float threshold = 0) {
    m.output(m.node("Where", {m.node("Greater", {v, m.scalar(threshold)}), v, otherwise}));
  };
  choose(m.scalar(0));
  choose(m.node("Pow", {v, m.scalar(0)}));
  choose(m.node("PRelu", {m.constant(Shape{9}), v}));
  choose(v, std::numeric_limits<float>::infinity());
  expect_groups({"Greater", "Where", "Pow", "Greater", "Where", "PRelu", "Greater", "Where",
                 "Greater", "Where"});
}

TEST_P(Exports, AComparisonWithAnotherReaderStays) {
  const std::string negative = m.node("Less", {x, m.scalar(0)});
  m.output(m.node("Where", {negative, m.scalar(0), x}));
  m.output(negative);
  expect_groups({"Less", "Where"});
}

TEST_P(Exports, AnActivationMovesAheadOfViews) {
  const std::string rows =
      m.node("Reshape", {transposed(m.node("Add", {conv(), x})), m.integers({-1, 4})});
  m.output(m.node("Mul", {rows, m.node("Sigmoid", {rows})}));
  expect_groups({"Conv+Add+Sigmoid+Mul", "Transpose", "Reshape"});
  expect_other_sizes_match();
}

TEST_P(Exports, AChainThatHasMovedTakesNoOther) {
  m.output(m.node("Exp", {transposed(m.node("Tanh", {transposed(conv())}))}));
  expect_groups({"Conv+Tanh", "Transpose", "Transpose", "Exp"});
}

TEST_P(Exports, AnActivationStaysBehindAViewThatOthersNeed) {
  const std::string shown = transposed(conv());
  m.output(shown);
  m.output(m.node("Relu", {shown}));
  const std::string shared = conv();
  m.output(m.node("Tanh", {transposed(shared)}));
  m.output(m.node("Softmax", {shared}));
  m.output(m.node("Add", {transposed(conv()), m.constant(Shape{4})}));
  expect_groups({"Conv", "Transpose", "Relu", "Conv", "Transpose", "Tanh", "Softmax", "Conv",
                 "Transpose", "Add"});
}

INSTANTIATE_TEST_SUITE_P(Fusion, Exports, testing::ValuesIn(all_targets()), target_name);

}  // namespace
}  // namespace lamina::test
