// The form that upgrades give. test_old_opsets.py checks the results of those that can run.
#include <gmock/gmock.h>

#include "base/elements.h"
#include "onnx/messages.h"
#include "onnx/reader.h"

namespace lamina::onnx {
namespace {

using namespace messages;
using testing::ElementsAre;
using testing::IsEmpty;

Graph upgraded(const std::string& type, int opset, const std::string& attributes = "") {
  return read_bytes(model(input("x") + node(type, {"x"}, {"y"}, attributes) + output("y"), opset))
      .graph;
}

std::string text_of(const Graph& graph, const std::string& name) {
  return graph.nodes[0].attributes.get<std::string>(name, "none");
}

TEST(Upgrade, TopKTakesKAsAListOfOne) {
  const Graph graph = upgraded("TopK", 9, attribute("k", integer_field(3, 5)));

  const Tensor k = graph.constant(graph.nodes[0].input(1));
  EXPECT_THAT(k.shape(), ElementsAre(1));
  EXPECT_THAT(to_integers(k), ElementsAre(5));
  EXPECT_THAT(graph.nodes[0].attributes.all(), IsEmpty());
}

TEST(Upgrade, DftKeepsItsOldDefaultAxis) {
  const Graph graph = upgraded("DFT", 17);

  EXPECT_EQ(graph.nodes[0].input(1), kNoValue);
  EXPECT_THAT(graph.constant(graph.nodes[0].input(2)).shape(), IsEmpty());
  EXPECT_THAT(to_integers(graph.constant(graph.nodes[0].input(2))), ElementsAre(1));
  EXPECT_EQ(upgraded("DFT", 20).nodes[0].inputs.size(), 1);
}

TEST(Upgrade, ChangedNamesAndDefaultsAreSpelledOut) {
  EXPECT_EQ(upgraded("Scatter", 9).nodes[0].type, "ScatterElements");
  EXPECT_EQ(text_of(upgraded("GridSample", 16, attribute("mode", field(4, "bicubic"))), "mode"),
            "cubic");
  EXPECT_EQ(text_of(upgraded("RoiAlign", 15), "coordinate_transformation_mode"),
            "output_half_pixel");
  EXPECT_EQ(text_of(upgraded("RoiAlign", 16), "coordinate_transformation_mode"), "none");
  EXPECT_EQ(upgraded("HammingWindow", 28).nodes[0].attributes.get<float>("alpha"), 25.0F / 46);
  EXPECT_FALSE(upgraded("HammingWindow", 29).nodes[0].attributes.has("alpha"));
}

TEST(Upgrade, HardmaxRunsToTheLastAxisBeforeOpset13) {
  const Attributes old = upgraded("Hardmax", 12).nodes[0].attributes;

  EXPECT_EQ(old.get<std::int64_t>("axis"), 1);
  EXPECT_EQ(old.get<std::int64_t>("to_last_axis"), 1);
  EXPECT_THAT(upgraded("Hardmax", 13).nodes[0].attributes.all(), IsEmpty());
}

TEST(Upgrade, ClipGetsConstantBoundsThatCanBeFused) {
  const Graph graph =
      read_bytes(model(input("x") + node("Relu", {"x"}, {"t"}) +
                           node("Clip", {"t"}, {"y"}, attribute("max", float_field(2, 6))) +
                           output("y"),
                       10))
          .graph;

  ASSERT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.nodes[1].input(1), kNoValue);
  EXPECT_THAT(to_doubles(graph.constant(graph.nodes[1].input(2))), ElementsAre(6));
}

TEST(Upgrade, ResizeLosesEmptyInputs) {
  const Graph graph =
      read_bytes(model(input("x") + input("sizes") + initializer("empty", {}) +
                           node("Resize", {"x", "empty", "empty", "sizes"}, {"y"}) + output("y"),
                       11))
          .graph;

  EXPECT_THAT(graph.nodes[0].inputs,
              ElementsAre(graph.inputs[0], kNoValue, kNoValue, graph.inputs[1]));
}

TEST(Upgrade, NodesThatReplaceOneShareItsOrigin) {
  const Graph graph =
      upgraded("GroupNormalization", 18, attribute("num_groups", integer_field(3, 2)));

  ASSERT_GT(graph.nodes.size(), 1);
  for (const Node& each : graph.nodes) {
    EXPECT_THAT(each.origins, ElementsAre(0));
  }
}

TEST(Upgrade, StatisticsAsOutputsMeanTraining) {
  const Graph graph =
      read_bytes(
          model(input("x") + node("BatchNormalization", {"x"}, {"y", "mean"}) + output("y"), 9))
          .graph;

  EXPECT_EQ(graph.nodes[0].attributes.get<std::int64_t>("training_mode"), 1);
}

}  // namespace
}  // namespace lamina::onnx
