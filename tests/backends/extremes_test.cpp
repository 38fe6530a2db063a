// Values that approximations and vector instructions get wrong: huge, tiny, infinite and NaN.

#include <cmath>

#include "base/elements.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

class Extremes : public testing::TestWithParam<TestTarget> {
 protected:
  Options options() const { return {.backend = GetParam().backend, .fallback = false}; }

  /// Element by element, so that large values cannot hide the errors of small ones.
  void expect_each_close(const TestModel& model, double absolute) const {
    const auto got = to_doubles(model.load(options()).run(model.feeds())[0]);
    const auto want = to_doubles(model.load({.backend = "reference"}).run(model.feeds())[0]);
    const auto inputs = to_doubles(model.feeds()[0].copy());
    for (size_t index = 0; index < want.size(); ++index) {
      // A result that is merely large may not be infinite, nor the other way round.
      const double allowed =
          std::isfinite(want[index]) ? 2e-6 * std::abs(want[index]) + absolute : 0;
      ASSERT_THAT(got[index], testing::NanSensitiveDoubleNear(want[index], allowed))
          << "for " << inputs[index];
    }
  }

  ScopedVariable isa{"LAMINA_ISA", GetParam().isa};
};

Tensor hard_values() {
  std::vector<float> values{0,    kNan, kInfinity, 0.5F,  1,       1.5F,
                            2.5F, 3.9F, 88.7F,     88.8F, 0x1p23F, 3e38F};
  for (int exponent = -60; exponent <= 60; ++exponent) {
    values.push_back(std::pow(1.9F, static_cast<float>(exponent)));
  }
  for (int step = 1; step < 1000; ++step) {
    values.push_back(0.0123F * static_cast<float>(step));
  }
  for (size_t index = values.size(); index-- > 0;) {
    values.push_back(-values[index]);
  }
  return make_tensor({std::ssize(values)}, values);
}

TEST_P(Extremes, EachActivationIsRightEverywhere) {
  for (const std::string type : {"Abs",       "Ceil",  "Celu",  "Elu",         "Erf",
                                 "Exp",       "Floor", "Gelu",  "HardSigmoid", "HardSwish",
                                 "LeakyRelu", "Log",   "Mish",  "Neg",         "Reciprocal",
                                 "Relu",      "Round", "Selu",  "Sigmoid",     "Softplus",
                                 "Softsign",  "Sqrt",  "Swish", "Tanh",        "ThresholdedRelu"}) {
    SCOPED_TRACE(type);
    TestModel model;
    model.output(model.node(type, {model.input(hard_values())}));
    // These subtract nearly equal numbers in their definitions. The rest may only lose denormals.
    const bool cancels = type == "Gelu" || type.starts_with("Hard");
    expect_each_close(model, cancels ? 1e-6 : 1e-35);
  }
}

TEST_P(Extremes, BinaryFunctionsTakeEveryPairOfSpecialValues) {
  const std::vector<float> values{kNan, -kInfinity, -2, -0.5F, 0, 1, 3, kInfinity};
  for (const std::string type : {"Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "PRelu"}) {
    SCOPED_TRACE(type);
    TestModel model;
    const std::string square =
        model.node("Expand", {model.input(make_tensor({8, 1}, values)), model.integers({8, 8})});
    model.output(model.node(type, {square, model.input(make_tensor({8}, values))}));
    EXPECT_TRUE(matches_reference(model, options()));
  }
}

TEST_P(Extremes, NanSurvivesEveryMaximum) {
  for (const int64_t channels : {1, 3, 16, 37}) {
    TestModel model;
    const Tensor feed = model.uniform({1, channels, 6, 6});
    feed.data<float>()[feed.size() - 9] = kNan;
    feed.data<float>()[1] = -kInfinity;
    const std::string x = model.input(feed);
    model.output(model.node("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}}));
    model.output(model.node("GlobalMaxPool", {x}));
    model.output(model.node("ReduceMin", {x, model.integers({1})}));
    model.output(model.node("Softmax", {x}, {{"axis", int64_t{2}}}));
    model.output(model.node("Softmax", {x}));
    for (const int64_t outputs : {1, 16, 19}) {
      const std::string conv =
          model.node("Conv", {x, model.constant(Shape{outputs, channels, 1, 1})});
      model.output(model.node("Relu", {conv}));
    }
    EXPECT_TRUE(matches_reference(model, options()));
  }
}

TEST_P(Extremes, NormalisationSurvivesALargeMean) {
  for (const bool channels_last : {false, true}) {
    TestModel model;
    std::string x = model.input(model.uniform({1, 20, 20, 20}, 199, 201));
    if (channels_last) {
      x = model.node("Transpose", {x}, {{"perm", Shape{0, 3, 1, 2}}});
    }
    model.output(model.node("InstanceNormalization",
                            {x, model.constant(Shape{20}), model.constant(Shape{20})}));
    EXPECT_TRUE(matches_reference(model, options()));
  }
}

TEST_P(Extremes, ALongSumDoesNotDrift) {
  TestModel model;
  const std::string x = model.input(model.uniform({150'000, 2}, 0.1F, 0.1F));
  model.output(model.node("ReduceSum", {x}));
  model.output(model.node("ReduceMean", {x, model.integers({0})}));
  EXPECT_TRUE(matches_reference(model, options()));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Extremes, testing::ValuesIn(gpu_targets({"f32"})),
                         [](const auto& test) { return test.param.name(); });
INSTANTIATE_TEST_SUITE_P(All, Extremes, testing::ValuesIn(all_targets()),
                         [](const auto& test) { return test.param.name(); });

}  // namespace
}  // namespace lamina::test
