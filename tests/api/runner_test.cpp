#include <thread>

#include "backends/cases.h"
#include "base/elements.h"
#include "support/allocations.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Runner prepare(const TestModel& model, const Options& options = {}) {
  Named<Shape> shapes;
  for (const auto& [name, feed] : model.feeds()) {
    shapes.add(name, feed.shape());
  }
  return model.load(options).prepare(shapes);
}

TEST(RunnerAllocations, AreCounted) {
  const int64_t before = allocations_so_far();
  const Tensor tensor(DType::float32, {});
  EXPECT_GT(allocations_so_far(), before);
}

TEST(RunnerAllocations, NoneInAnyKernelFromTheFirstRunOn) {
  for (const std::vector<Case>& table : {convolution_cases(), operator_cases(), graph_cases()}) {
    for (const Case& entry : table) {
      for (int seed = 0; seed < 3; ++seed) {
        TestModel model(seed);
        entry.draw(model);
        Runner runner = prepare(model, {.threads = 1 + seed, .fallback = false});
        const Feeds feeds = model.feeds();
        const Named<Tensor> buffers = model.load().run(feeds);
        Named<TensorView> out;
        for (const auto& [name, buffer] : buffers) {
          out.add(name, buffer);
        }
        const int64_t before = allocations_so_far();
        runner.run(feeds, out, std::chrono::hours(1));
        runner.run(feeds);
        EXPECT_EQ(allocations_so_far(), before) << entry.name << " with seed " << seed;
      }
    }
  }
}

/// y = the transpose of x, negated; a kernel that wrote y over x would be wrong.
class RunnerTest : public testing::Test {
 protected:
  RunnerTest() { m.output(y); }

  std::vector<float> values{1, 2, 3, 4};
  TestModel m;
  std::string x = m.input(Shape{2, 2});
  std::string y = m.node(
      "MatMul", {m.node("Transpose", {x}), m.constant(make_tensor<float>({2, 2}, {-1, 0, 0, -1}))});
};

TEST_F(RunnerTest, KnowsItsShapesAndWritesIntoTheCallersBuffer) {
  Runner runner = prepare(m);
  EXPECT_EQ(runner.outputs()[0].shape.value()[1].size, 2);
  std::vector<float> out(4);
  const auto& results = runner.run({{x, {values.data(), {2, 2}}}}, {{y, {out.data(), {2, 2}}}});
  EXPECT_EQ(results.at(y).data(), out.data());
  EXPECT_THAT(out, ElementsAre(-1, -3, -2, -4));
}

TEST_F(RunnerTest, TakesAnyStridesWithoutAllocating) {
  Runner runner = prepare(m);
  std::vector<float> out(7, 9);
  const Feeds feeds{{x, {&values[3], {2, 2}, {-2, -1}}}};
  const Named<TensorView> buffers{{y, {out.data(), {2, 2}, {2, 4}}}};
  const int64_t before = allocations_so_far();
  runner.run(feeds, buffers);
  EXPECT_EQ(allocations_so_far(), before);
  EXPECT_THAT(out, ElementsAre(-4, 9, -3, 9, -2, 9, -1));
}

TEST(RunnerAliasing, AnOutputMayOverwriteItsInputOrBeFedBack) {
  TestModel m;
  const std::string x = m.input(Shape{2, 2});
  m.output(m.node("Transpose", {x}));
  Runner runner = prepare(m);
  std::vector<float> values{1, 2, 3, 4};
  const TensorView view(values.data(), {2, 2});
  runner.run({{x, view}}, {{runner.outputs()[0].name, view}});
  EXPECT_THAT(values, ElementsAre(1, 3, 2, 4));
  const TensorView first = runner.run({{x, view}})[0];
  EXPECT_THAT(to_doubles(runner.run({{x, first}})[0].copy()), ElementsAre(1, 3, 2, 4));
}

TEST_F(RunnerTest, SaysWhatIsWrongWithABuffer) {
  Runner runner = prepare(m);
  std::vector<double> doubles(4);
  const auto refuses = [&](const std::string& name, const TensorView& buffer, const char* text) {
    EXPECT_THAT([&] { runner.run(m.feeds(), {{name, buffer}}); },
                ThrowsMessage<InvalidInput>(HasSubstr(text)));
  };
  refuses("z", {values.data(), {2, 2}}, "no output \"z\"");
  refuses(y, {values.data(), {4}}, "shape [2,2], not [4]");
  refuses(y, {doubles.data(), {2, 2}}, "float32, not float64");
  refuses(y, {std::as_const(values).data(), {2, 2}}, "read-only");
  refuses(y, {values.data(), {2, 2}, {0, 1}}, "repeats");
  refuses(y, {}, "points at nothing");
  refuses(y, runner.run(m.feeds())[0], "own memory");
}

TEST_F(RunnerTest, FollowsAViewThatIsRebound) {
  Runner runner = prepare(m);
  Feeds feeds{{x, m.uniform({2, 2})}};
  feeds[0].rebind(std::as_const(values).data());
  EXPECT_THAT(to_doubles(runner.run(feeds)[0].copy()), ElementsAre(-1, -3, -2, -4));
}

TEST_F(RunnerTest, RefusesAnotherShape) {
  const Feeds feeds{{x, {values.data(), {2, 1}}}};
  EXPECT_THAT([&] { prepare(m).run(feeds); },
              ThrowsMessage<InvalidInput>(HasSubstr("prepared for")));
  EXPECT_THAT([&] { m.load().prepare(); }, ThrowsMessage<InvalidInput>(HasSubstr("needs a shape")));
}

TEST_F(RunnerTest, StopsAtItsTimeoutAndRunsAgain) {
  Runner runner = prepare(m);
  EXPECT_THROW(runner.run(m.feeds(), {}, std::chrono::seconds(0)), Cancelled);
  EXPECT_EQ(runner.run(m.feeds()).size(), 1);
}

TEST_F(RunnerTest, IsCancelledFromAnotherThread) {
  Runner runner = prepare(m);
  const std::jthread canceller([&](const std::stop_token& token) {
    while (!token.stop_requested()) {
      runner.cancel();
    }
  });
  const auto run_until_cancelled = [&] {
    for (;;) {
      runner.run(m.feeds());
    }
  };
  EXPECT_THROW(run_until_cancelled(), Cancelled);
}

TEST_F(RunnerTest, LeavesTheCallersDenormalsAlone) {
  prepare(m).run(m.feeds());
  const volatile float tiny = 1e-38F;
  EXPECT_GT(tiny / 16, 0);
}

TEST(RunnerWithDataDependentShape, GivesAViewOfTheTrueShape) {
  TestModel m;
  const std::string x = m.input(make_tensor<float>({4}, {1, 2, 3, 4}));
  const std::string end = m.input(make_tensor<int64_t>({1}, {3}));
  const std::string y = m.node("Slice", {x, m.integers({0}), end});
  m.output(y);
  Runner runner = prepare(m);
  std::vector<float> out(4, 9);
  EXPECT_EQ(runner.run(m.feeds(), {{y, {out.data(), {4}}}})[0].shape(), Shape{3});
  EXPECT_THAT(out, ElementsAre(1, 2, 3, 9));
  EXPECT_THROW(runner.run(m.feeds(), {{y, {out.data(), {2}}}}), InvalidInput);
}

}  // namespace
}  // namespace lamina::test
