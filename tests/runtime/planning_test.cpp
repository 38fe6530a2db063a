// Programs, plans and the arena, as sizes change.

#include <thread>

#include "base/elements.h"
#include "onnx/messages.h"
#include "onnx/reader.h"
#include "ops/registry.h"
#include "runtime/arena.h"
#include "runtime/executable.h"
#include "runtime/planner.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Like the usual export of a network that takes any size: shapes are computed in the graph.
TestModel flexible_network(std::string& x) {
  TestModel m;
  x = m.input(Shape{1, 3, 8, 8});
  const std::string stem = m.node(
      "Relu", {m.node("Conv", {x, m.constant(Shape{20, 3, 3, 3})}, {{"strides", Shape{2, 2}}})});
  const std::string deep =
      m.node("Conv", {stem, m.constant(Shape{20, 20, 3, 3})}, {{"pads", Shape(4, 1)}});
  const std::string batch = m.node("Gather", {m.node("Shape", {x}), m.integers({0})});
  const std::string shape = m.node("Concat", {batch, m.integers({20, -1})}, {{"axis", int64_t{0}}});
  m.output(m.node("Reshape", {m.node("Add", {deep, stem}), shape}));
  return m;
}

TEST(Planning, OneSessionTakesManySizes) {
  std::string x;
  TestModel m = flexible_network(x);
  const Session session = m.load({.fallback = false});
  for (int count = 0; count < 80; ++count) {
    const Tensor feed = m.uniform({m.between(1, 3), 3, m.between(3, 20), m.between(3, 20)});
    ASSERT_TRUE(matches_reference(m, session, {{x, feed}}));
  }
}

TEST(Planning, WhatFollowsFromShapesIsNoStep) {
  std::string x;
  EXPECT_THAT(fused_groups(flexible_network(x)), ElementsAre("Conv+Relu", "Conv+Add", "Reshape"));
}

TEST(Planning, ThreadsShareASessionAtDifferentSizes) {
  std::string x;
  TestModel m = flexible_network(x);
  const Session session = m.load({.threads = 2});
  const Session reference = m.load({.backend = "reference"});
  // More sizes than plans are kept for, so that some are dropped while others run them.
  std::vector<std::pair<Tensor, Tensor>> cases;
  for (int64_t index = 0; index < Planner::kKeptPlans + 16; ++index) {
    const Tensor feed = m.uniform({1 + index % 2, 3, 20 + index / 4, 31 + index % 4});
    cases.emplace_back(feed, reference.run({{x, feed}})[0]);
  }
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (size_t index = 0; index < 8; ++index) {
    threads.emplace_back([&, index] {
      for (size_t repeat = 0; repeat < 24; ++repeat) {
        const auto& [feed, want] = cases[(index * cases.size() / 8 + repeat) % cases.size()];
        EXPECT_TRUE(is_close(session.run({{x, feed}})[0], want));
      }
    });
  }
}

TEST(Planning, ASizeThatBreaksAGuardGetsAnotherProgram) {
  TestModel m;
  const std::string x = m.input(Shape{1, 2, 4, 4});
  const std::string other = m.input(Shape{1, 2, 4, 4});
  m.output(m.node("Add", {m.node("Conv", {x, m.constant(Shape{2, 2, 1, 1})}), other}));
  const Session session = m.load({.fallback = false});
  const auto check = [&](const Shape& first, const Shape& second, size_t steps) {
    const Tensor a = m.uniform(first);
    const Tensor b = m.uniform(second);
    const Feeds feeds{{x, a}, {other, b}};
    EXPECT_TRUE(matches_reference(m, session, feeds));
    const auto has_nodes = [](const StepSummary& step) { return !step.ops.empty(); };
    EXPECT_EQ(std::ranges::count_if(steps_of(session, feeds), has_nodes), steps);
  };
  check({1, 2, 4, 4}, {1, 2, 4, 4}, 1);
  check({3, 2, 5, 4}, {1, 1, 5, 1}, 1);
  check({1, 2, 1, 4}, {3, 2, 5, 4}, 2);
  check({1, 2, 4, 4}, {4}, 1);
  check({0, 2, 4, 4}, {1, 2, 4, 4}, 0);
  check({2, 2, 3, 3}, {2, 2, 3, 3}, 1);
}

TEST(Planning, AnErrorAtANewSizeNamesTheFilesOwnNode) {
  TestModel m;
  const std::string x = m.input(Shape{1, 2, 4, 4});
  const std::string sum =
      m.node("Add", {m.node("Conv", {x, m.constant(Shape{2, 2, 1, 1})}), m.constant(Shape{4})});
  m.output(sum);
  const Session session = m.load();
  session.run(m.feeds());
  const Tensor wider = m.uniform({1, 2, 4, 5});
  EXPECT_THAT([&] { session.run({{x, wider}}); },
              ThrowsMessage<InvalidInput>(HasSubstr("Add \"" + sum)));
  EXPECT_TRUE(matches_reference(m, session, m.feeds()));
}

TEST(Planning, AReusedProgramRefusesWhatTheFileRefuses) {
  TestModel m;
  const std::string x = m.input(Shape{1, 4, 2, 2});
  m.output(m.node("PRelu", {x, m.constant(Shape{4, 1, 1})}));
  const Session session = m.load();
  session.run(m.feeds());
  EXPECT_THROW(session.run({{x, m.uniform({1, 1, 2, 2})}}), InvalidInput);
}

TEST(Planning, PlansThatHoldLargeTensorsAreDroppedSooner) {
  namespace pb = onnx::messages;
  Graph graph = onnx::read_bytes(pb::model(pb::input("x") + pb::node("Shape", {"x"}, {"s"}) +
                                           pb::initializer("c", {1}) +
                                           pb::node("Expand", {"c", "s"}, {"y"}) + pb::output("y")))
                    .graph;
  bind_operators(graph);
  const Executable executable(graph, {{make_reference_backend()}});
  const auto plan = [&](int64_t size) {
    return executable.fixed_plan(std::array{TensorType{DType::float32, {size}}});
  };
  const std::weak_ptr<const Plan> large = plan(Planner::kKeptDerivedBytes / 4 + 1);
  EXPECT_FALSE(large.expired());
  plan(2);
  EXPECT_TRUE(large.expired());
}

TEST(Planning, AShapeMayDependOnData) {
  TestModel m;
  const std::string x = m.input(Shape{1, 2, 6, 4});
  const std::string rows = m.input(make_tensor<float>({1}, {1}));
  const std::string early = m.node("Conv", {x, m.constant(Shape{3, 2, 1, 1})});
  const std::string end = m.node("Cast", {m.node("Abs", {rows})}, {{"to", int64_t{7}}});
  const std::string cut = m.node("Slice", {early, m.integers({0}), end, m.integers({2})});
  const std::string ones = m.node("Expand", {m.scalar(1), m.node("Shape", {cut})});
  m.output(m.node("Add", {m.node("Relu", {cut}), ones}));
  m.output(early);
  m.output(x);
  const Session session = m.load();
  const Tensor image = m.uniform({1, 2, 6, 4});
  for (const float count : {2.F, 5.F, 0.F, 2.F}) {
    const Tensor wanted = make_tensor<float>({1}, {count});
    EXPECT_TRUE(matches_reference(m, session, {{x, image}, {rows, wanted}}));
    EXPECT_EQ(session.run({{x, image}, {rows, wanted}})[0].shape()[2], count);
  }
}

TEST(Planning, APlanKeepsNoneOfTheCallersMemory) {
  TestModel m;
  const Tensor shape = make_tensor<int64_t>({2}, {2, 3});
  const std::string x = m.input(Shape{6});
  const std::string given = m.input(shape);
  m.output(m.node("Reshape", {x, given}));
  m.output(m.node("Identity", {given}));
  const Session session = m.load();
  session.run(m.feeds());
  const Tensor same = TensorView(shape).copy();
  std::fill_n(shape.data<int64_t>(), 2, -7);
  EXPECT_THAT(to_integers(session.run({{x, m.feeds()[0]}, {given, same}})[1]), ElementsAre(2, 3));
}

TEST(Planning, ANodeThatTheBackendLacksFallsBackWithOneWarning) {
  TestModel m;
  const std::string x = m.input(Shape{1, 8, 32, 32});
  const std::string slow = m.node("Atanh", {m.node("Conv", {x, m.constant(Shape{8, 8, 1, 1})})});
  m.output(m.node("Relu", {slow}));
  Names warnings;
  const Session session =
      m.load({.warn = [&](std::string_view text) { warnings.emplace_back(text); }});
  const Tensor larger = m.uniform({2, 8, 32, 32});
  EXPECT_TRUE(matches_reference(m, session, m.feeds()));
  EXPECT_TRUE(matches_reference(m, session, {{x, larger}}));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr(slow)));
  for (const StepSummary& step : steps_of(session, m.feeds())) {
    EXPECT_EQ(step.backend, step.ops == Names{"Atanh"} ? "reference" : "cpu");
  }
  EXPECT_THAT([&] { m.load({.fallback = false}).run(m.feeds()); },
              ThrowsMessage<Unsupported>(HasSubstr(slow)));
}

TEST(Planning, NewSizesShareAProgramAndOldPlansAreDropped) {
  namespace pb = onnx::messages;
  Graph graph =
      onnx::read_bytes(pb::model(pb::input("x") + pb::node("Relu", {"x"}, {"y"}) + pb::output("y")))
          .graph;
  bind_operators(graph);
  const Executable executable(graph, {{make_reference_backend()}});
  const auto plan = [&](int64_t size) {
    return executable.fixed_plan(std::array{TensorType{DType::float32, {size}}});
  };
  const std::weak_ptr<const Plan> old = plan(1000);
  const std::shared_ptr<const Plan> busy = plan(2);
  for (int64_t size = 3; size < 3 + Planner::kKeptPlans; ++size) {
    EXPECT_EQ(plan(size)->graph, busy->graph);
    EXPECT_EQ(plan(2), busy);
  }
  EXPECT_TRUE(old.expired());

  // Sizes that come round again are kept, however many new ones pass by.
  std::vector<std::weak_ptr<const Plan>> regulars;
  regulars.reserve(30);
  for (int64_t size = 10; size < 40; ++size) {
    regulars.push_back(plan(size));
  }
  for (int64_t size = 2000; size < 3000; ++size) {
    plan(size);
  }
  EXPECT_TRUE(std::ranges::none_of(regulars, &std::weak_ptr<const Plan>::expired));
}

TEST(Arena, BuffersThatAreAliveTogetherNeverOverlap) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    TestModel random(seed);
    Plan plan;
    std::vector<Step> steps(30);
    std::vector<std::pair<int64_t, int64_t>> lives;
    int64_t total = 0;
    for (int id = 0; id < 40; ++id) {
      const int64_t first = random.between(0, 25);
      lives.emplace_back(first, first + random.between(0, 4));
      total += plan.buffers.emplace_back(Buffer{.bytes = random.between(0, 5000)}).bytes;
      steps[first].workspaces.push_back(id);
      steps[lives.back().second].workspaces.push_back(id);
    }
    for (const Step& step : steps) {
      plan.steps.push_back(std::make_shared<const Step>(step));
    }
    lay_out_arena(plan);
    EXPECT_LT(plan.arena_bytes, total / 2);
    for (size_t a = 0; a < lives.size(); ++a) {
      const Buffer& one = plan.buffers[a];
      ASSERT_LE(one.position + one.bytes, plan.arena_bytes);
      for (size_t b = 0; b < a; ++b) {
        const Buffer& other = plan.buffers[b];
        ASSERT_TRUE(lives[a].second < lives[b].first || lives[b].second < lives[a].first ||
                    one.position + one.bytes <= other.position ||
                    other.position + other.bytes <= one.position);
      }
    }
  }
}

}  // namespace
}  // namespace lamina::test
