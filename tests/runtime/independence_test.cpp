// Which nodes may run on a batch of streams.

#include "runtime/independence.h"

#include <gtest/gtest.h>

#include "base/elements.h"
#include "ops/registry.h"
#include "runtime/batching.h"
#include "runtime/zero_state.h"

namespace lamina::test {
namespace {

/// One node. Its inputs of no stated value are those of the graph, with the shape [2,2,4].
class OneNode {
 public:
  OneNode(const std::string& type, const std::vector<Tensor>& values,
          const Attributes& attributes = {}) {
    Node& node = graph_.nodes.emplace_back(Node{type, type, attributes});
    for (const Tensor& value : values) {
      node.inputs.push_back(graph_.add_value("x" + std::to_string(node.inputs.size()), value));
      if (!value) {
        graph_.inputs.push_back(node.inputs.back());
        inputs.push_back(zero_tensor(DType::float32, {2, 2, 4}));
      }
    }
    graph_.outputs = node.outputs = {graph_.add_value("y")};
    bind_operators(graph_);
    executable_.emplace(graph_, Target{.backends = {make_reference_backend()}});
    model.emplace(graph_, *executable_, std::vector<StreamInput>(inputs.size()));
  }

  /// The output's axis for inputs that are stacked along these; -2 if there is no proof.
  int stacked(const StackAxes& axes) const {
    return prove_independence(*model, inputs, axes, 2).value_or(StackAxes{-2})[0];
  }

  Tensors inputs;
  std::optional<StreamModel> model;

 private:
  Graph graph_;
  std::optional<Executable> executable_;
};

Tensor listing(const Shape& values) {
  return make_tensor<int64_t>({std::ssize(values)}, values);
}

constexpr int kNoProof = -2;
const Tensor kFed;

TEST(Independence, FollowsTheAxis) {
  EXPECT_EQ(OneNode("Transpose", {kFed}).stacked({0}), 2);
  EXPECT_EQ(OneNode("Gather", {kFed, make_tensor<int64_t>({}, {1})}).stacked({1}), 0);
  EXPECT_EQ(OneNode("Reshape", {kFed, listing({-1, 4})}).stacked({0}), 0);
  EXPECT_EQ(OneNode("Add", {kFed, kFed}).stacked({1, 1}), 1);
  EXPECT_EQ(OneNode("Relu", {kFed}).stacked({kSharedByAll}), kSharedByAll);
  EXPECT_EQ(OneNode("Conv", {kFed, zero_tensor(DType::float32, {3, 2, 1})}).stacked({0}), 0);
}

TEST(Independence, EndsWhereANodeWorksAlongTheAxis) {
  const Attributes first{{"axis", int64_t{0}}};
  const Tensor weights = zero_tensor(DType::float32, {1, 4, 4});
  const auto expect_only_second = [](const OneNode& node) {
    EXPECT_EQ(node.stacked(StackAxes(node.inputs.size(), 0)), kNoProof);
    EXPECT_GE(node.stacked(StackAxes(node.inputs.size(), 1)), 0);
  };
  expect_only_second(OneNode("Softmax", {kFed}, first));
  expect_only_second(OneNode("Concat", {kFed, kFed}, first));
  expect_only_second(OneNode("ReduceSum", {kFed, listing({0})}));
  expect_only_second(OneNode("CumSum", {kFed, make_tensor<int64_t>({}, {-3})}));
  expect_only_second(OneNode("Tile", {kFed, listing({2, 1, 1})}));
  expect_only_second(OneNode("Pad", {kFed, listing({1, 0, 0, 0, 0, 0})}));
  expect_only_second(OneNode("RNN", {kFed, weights, weights}, {{"hidden_size", int64_t{4}}}));
}

TEST(Independence, IsNotMisledByShapesThatScale) {
  const Tensor back = listing({-1});
  EXPECT_EQ(OneNode("Slice", {kFed, back, listing({-99}), listing({0}), back}).stacked({0}),
            kNoProof);
  EXPECT_EQ(OneNode("Pad", {kFed, listing({1, 0, 0, -1, 0, 0})}).stacked({0}), kNoProof);
  EXPECT_EQ(OneNode("Reshape", {kFed, listing({-1, 4})}).stacked({1}), kNoProof);
  EXPECT_EQ(OneNode("Trilu", {kFed}).stacked({1}), kNoProof);
  EXPECT_EQ(OneNode("Shape", {kFed}).stacked({0}), kNoProof);
  EXPECT_EQ(OneNode("Conv", {kFed, zero_tensor(DType::float32, {3, 2, 1})}).stacked({2}), kNoProof);
}

/// Hands its input on, and counts how often.
class CountedRuns final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return {{inputs[0].dtype, inputs[0].shape}};
  }
  void run(const Arguments& inputs, const Arguments& outputs) const override {
    store(to_doubles(inputs[0].value), outputs[0].value);
    ++runs;
  }

  mutable int runs = 0;
};

TEST(Batching, RunsEachGroupOfEqualShapesOnce) {
  const auto counted = std::make_shared<CountedRuns>();
  Graph graph;
  graph.inputs = {graph.add_value("x")};
  graph.outputs = {graph.add_value("y")};
  graph.nodes.push_back({"y", "Relu", {}, graph.inputs, graph.outputs, counted});
  const Executable executable(graph, Target{.backends = {make_reference_backend()}});
  const StreamModel model(graph, executable, std::vector<StreamInput>(1));
  std::vector<Tensors> inputs;
  inputs.reserve(5);
  for (int index = 0; index < 5; ++index) {
    const int length = 1 + index % 2;
    inputs.push_back({make_tensor<int64_t>({1, length}, Shape(length, index))});
  }
  const std::vector<Tensors> outputs = Batcher(model).run(inputs);
  EXPECT_EQ(counted->runs, 2);
  for (size_t index = 0; index < inputs.size(); ++index) {
    EXPECT_EQ(to_integers(outputs[index][0]), to_integers(inputs[index][0]));
  }
}

}  // namespace
}  // namespace lamina::test
