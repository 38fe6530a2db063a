#include <gtest/gtest.h>

#include <random>

#include "backends/int16/pwl_design.h"
#include "ops/functions.h"

namespace lamina::int16 {
namespace {

constexpr double kSumScale = 1 << 24;

/// Against the function, at seeded points of every size, in steps of the output.
double largest_error(const Pwl& pwl, const Curve& curve, const PwlGoal& goal) {
  std::mt19937 random(0);
  double largest = 0;
  for (int draw = 0; draw < 20000; ++draw) {
    const int32_t x = static_cast<int32_t>(random()) >> (draw % 12);
    const double want =
        std::clamp(curve(x / goal.input_scale) * goal.output_scale, -32768.0, 32767.0);
    int64_t clamps = 0;
    largest = std::max(largest, std::abs(pwl(x, clamps) - want));
  }
  return largest;
}

TEST(Pwl, RoundsDownInSixtyFourBitsAndCountsEachClamp) {
  const Pwl pwl({{INT32_MIN, -5, 3, 32}, {0, 100, -1, 8}, {1 << 20, 0, 32767, 8}});
  int64_t clamps = 0;
  EXPECT_EQ(pwl(-1, clamps), -4);
  EXPECT_EQ(pwl(1, clamps), 99);
  EXPECT_EQ(clamps, 0);
  EXPECT_EQ(pwl(INT32_MAX, clamps), 32767);
  EXPECT_EQ(clamps, 1);
}

TEST(PwlDesign, KeepsTheStatedErrorForEachActivation) {
  for (int index = static_cast<int>(Function::relu); index < kFunctionCount; ++index) {
    const Curve curve = Curve().then(static_cast<Function>(index), 0.3F, 1.1F);
    for (const double error : {0.0005, 0.01}) {
      SCOPED_TRACE(testing::Message() << curve.name() << " to " << error);
      const PwlGoal goal{kSumScale, 8192, error, 1};
      const Pwl pwl = design_pwl(curve, goal);
      EXPECT_LE(pwl.segments().size(), Pwl::kMostSegments);
      EXPECT_LE(pwl.error, error);
      EXPECT_LE(largest_error(pwl, curve, goal), error * 8192);
    }
  }
}

TEST(PwlDesign, TakesFewSegmentsAndReachesTheLimits) {
  const Curve sigmoid = Curve().then(Function::sigmoid);
  const Pwl coarse = design_pwl(sigmoid, {kSumScale, 16384, 0.01});
  const Pwl fine = design_pwl(sigmoid, {kSumScale, 16384, 0.0005});
  EXPECT_LE(coarse.segments().size(), 12);
  EXPECT_LE(fine.segments().size(), 48);
  int64_t clamps = 0;
  EXPECT_EQ(fine(-(20 << 24), clamps), 0);
  EXPECT_EQ(fine(20 << 24, clamps), 16384);
}

TEST(PwlDesign, GetsAsNearAsItsSegmentsAllow) {
  const Curve tanh = Curve().then(Function::tanh);
  const PwlGoal goal{kSumScale, 32000, 1e-7};
  const Pwl pwl = design_pwl(tanh, goal);
  EXPECT_LE(pwl.segments().size(), Pwl::kMostSegments);
  EXPECT_GE(pwl.segments().size(), 112);
  EXPECT_LE(largest_error(pwl, tanh, goal), 3);
}

TEST(PwlDesign, RoundsStraightPiecesToNearest) {
  for (const Curve& curve :
       {Curve(), Curve().then(Function::relu), Curve().then(Function::clip, -1, 6)}) {
    SCOPED_TRACE(curve.name());
    const PwlGoal goal{2048 / exact_slope_from(1e-4), 2048, 0.0005};
    const Pwl pwl = design_pwl(curve, goal);
    EXPECT_LE(pwl.segments().size(), 4);
    EXPECT_LE(largest_error(pwl, curve, goal), 0.51);
  }
  // A line may run a quarter of a step past a corner.
  const PwlGoal goal{2048 / exact_slope_from(1e-4), 2048, 0.0005};
  const Curve corner = Curve().then(Function::absolute);
  EXPECT_LE(largest_error(design_pwl(corner, goal), corner, goal), 0.75);
}

TEST(PwlDesign, StaysWithinAboutAStepAtAnyRatioOfScales) {
  // A slope has only eight bits just beyond the reach of a finer shift.
  const PwlGoal worst{0x1p24 * 2048 / 128.5, 2048, 0.0005};
  EXPECT_LE(largest_error(design_pwl({}, worst), {}, worst), 2);
  std::mt19937 random(0);
  for (int draw = 0; draw < 20; ++draw) {
    const PwlGoal goal{std::exp2(std::uniform_real_distribution(10.0, 30.0)(random)), 2048, 0.0005};
    EXPECT_LE(largest_error(design_pwl({}, goal), {}, goal), 2) << goal.input_scale;
  }
}

TEST(PwlDesign, KeepsSilenceSilent) {
  std::mt19937 random(0);
  for (int draw = 0; draw < 60; ++draw) {
    const std::array functions{Function::leaky_relu, Function::elu, Function::tanh, Function::gelu};
    const Curve curve = Curve().then(functions[draw % 4], draw % 3 == 0 ? 0.01F : 0.2F);
    const PwlGoal goal{std::exp2(std::uniform_real_distribution(12.0, 30.0)(random)), 2048, 0.0005};
    int64_t clamps = 0;
    EXPECT_EQ(design_pwl(curve, goal)(0, clamps), 0) << curve.name() << " " << goal.input_scale;
  }
}

TEST(PwlDesign, CountsWhatSixteenBitsCannotHoldAndNothingElse) {
  const Pwl pwl = design_pwl(Curve().then(Function::exp), {kSumScale, 2048, 0.0005});
  int64_t clamps = 0;
  EXPECT_EQ(pwl(INT32_MIN, clamps), 0);
  EXPECT_NEAR(pwl(2 << 24, clamps), 15133, 17);
  EXPECT_EQ(clamps, 0);
  EXPECT_EQ(pwl(3 << 24, clamps), 32767);
  EXPECT_EQ(clamps, 1);
}

TEST(PwlDesign, HoldsASmallRootToItsOwnSize) {
  const Pwl pwl = design_pwl(Curve().then(Function::square_root), {1 << 20, 512, 0.0005, 32});
  int64_t clamps = 0;
  EXPECT_EQ(pwl(-1000, clamps), 0);
  for (int32_t root = 1; root < 16000; root += 1 + root / 8) {
    EXPECT_NEAR(pwl(4 * root * root, clamps), root, 1 + 0.005 * root);
  }
}

}  // namespace
}  // namespace lamina::int16
