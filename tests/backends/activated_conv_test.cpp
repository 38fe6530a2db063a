// A leaky ReLU that a convolution applies as it reads.

#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

class ActivatedConv : public testing::Test {
 protected:
  /// Gives the activation's result.
  std::string build(float slope, int64_t taps = 5) {
    const std::string x = m.input(Shape{1, 64, 600});
    std::string activated = m.node("LeakyRelu", {x}, {{"alpha", slope}});
    const std::string y = m.node("Conv", {activated, m.constant(Shape{64, 64, taps})},
                                 {{"pads", Shape(2, taps / 2)}});
    m.output(m.node("Add", {y, x}));
    return activated;
  }

  void expect_apart(const Options& options = {}) const {
    EXPECT_THAT(fused_groups(m, options), testing::Contains("LeakyRelu"));
    EXPECT_TRUE(matches_reference(m, options));
  }

  // AMX would take the convolution another way.
  const ScopedVariable isa{"LAMINA_ISA", all_targets().front().isa};
  TestModel m;
};

TEST_F(ActivatedConv, IsOneStepWhoseResidualIsNotActivated) {
  build(0.1F);
  EXPECT_EQ(fused_groups(m), Names{"LeakyRelu+Conv+Add"});
  EXPECT_TRUE(matches_reference(m));
  EXPECT_TRUE(verifies_each_step(m.load(), m.feeds()));
}

TEST_F(ActivatedConv, DeclinesIfTheActivationIsReadElsewhere) {
  m.output(m.node("Transpose", {build(0.1F)}));
  expect_apart();
}

TEST_F(ActivatedConv, DeclinesIfTheActivationIsAnOutput) {
  m.output(build(0.1F));
  expect_apart();
}

TEST_F(ActivatedConv, DeclinesASlopeAboveOne) {
  build(2);
  expect_apart();
}

TEST_F(ActivatedConv, DeclinesAKernelThatTransformsNothing) {
  build(0.1F, 1);
  expect_apart();
}

TEST_F(ActivatedConv, DeclinesWithoutFusion) {
  build(0.1F);
  expect_apart({.fuse = false});
}

}  // namespace
}  // namespace lamina::test
