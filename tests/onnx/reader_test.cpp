#include "onnx/reader.h"

#include <gmock/gmock.h>

#include "base/elements.h"
#include "lamina/error.h"
#include "onnx/messages.h"

namespace lamina::onnx {
namespace {

using namespace messages;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

Names node_names(const Graph& graph) {
  Names names;
  for (const Node& each : graph.nodes) {
    names.push_back(each.name);
  }
  return names;
}

TEST(Reader, NamesNodesAndKeepsTheirOrigins) {
  const Model read = read_bytes(
      model(input("x") + node("Constant", {}, {"c"}, attribute("value_float", float_field(2, 2))) +
            node("Add", {"x", "c"}, {"s"}, field(3, "sum") + field(7, "ai.onnx")) +
            node("Blur", {"s"}, {"", "y"}, field(7, "com.example")) + output("y")));

  EXPECT_THAT(node_names(read.graph), ElementsAre("sum", "y"));
  EXPECT_EQ(read.graph.nodes[0].type, "Add");
  EXPECT_EQ(read.graph.nodes[1].type, "com.example.Blur");
  EXPECT_THAT(read.graph.nodes[1].origins, ElementsAre(2));
  ASSERT_EQ(read.file_nodes.size(), 3);
  EXPECT_EQ(read.file_nodes[0].type, "Constant");
  EXPECT_EQ(read.file_nodes[1].name, "sum");
}

TEST(Reader, ReadsTheModelsOwnFields) {
  const Model read =
      read_bytes(model(input("x") + output("x"), 17) + field(2, "maker") + field(3, "1.2") +
                 field(8, field(1, "com.example") + integer_field(2, 900)) +
                 field(14, field(1, "key") + field(2, "value")) + field(99, "unknown"));

  EXPECT_EQ(read.ir_version, 9);
  EXPECT_EQ(read.producer, "maker 1.2");
  EXPECT_THAT(read.opsets, ElementsAre(testing::Pair("", 17), testing::Pair("com.example", 900)));
  EXPECT_EQ(read.metadata.at("key"), "value");
}

TEST(Reader, MovesOnlyTheNodesThatAreOutOfOrder) {
  const Model read =
      read_bytes(model(input("x") + node("Relu", {"x"}, {"a"}) + node("Relu", {"x"}, {"b"}) +
                       node("Add", {"a", "late"}, {"c"}) + node("Relu", {"b"}, {"d"}) +
                       node("Relu", {"x"}, {"late"}) + output("c")));

  EXPECT_THAT(node_names(read.graph), ElementsAre("a", "b", "late", "c", "d"));
  EXPECT_THAT(read.graph.nodes[2].origins, ElementsAre(4));
}

TEST(Reader, SortsALongChainThatIsBackwards) {
  constexpr int kLength = 100'000;
  std::string graph = input("0") + output(std::to_string(kLength));
  for (int index = kLength; index > 0; --index) {
    graph += node("Relu", {std::to_string(index - 1)}, {std::to_string(index)});
  }
  const Model read = read_bytes(model(graph));

  ASSERT_EQ(read.graph.nodes.size(), kLength);
  EXPECT_EQ(read.graph.nodes.front().name, "1");
}

TEST(Reader, TakesAnInputWithAnInitializerAsAConstant) {
  const Graph graph = read_bytes(model(input("w") + input("x") + initializer("w", {1, 2}) +
                                       node("Add", {"x", "w"}, {"y"}) + output("y")))
                          .graph;

  ASSERT_EQ(graph.inputs.size(), 1);
  EXPECT_EQ(graph.name(graph.inputs[0]), "x");
  EXPECT_THAT(to_doubles(graph.constant(graph.nodes[0].inputs[1])), ElementsAre(1, 2));
}

TEST(Reader, DropsOnlyTrailingAbsentValues) {
  const Graph graph =
      read_bytes(
          model(input("x") + node("Custom", {"x", "", "x", "", ""}, {"y", ""}) + output("y")))
          .graph;

  const ValueId x = graph.inputs[0];
  EXPECT_THAT(graph.nodes[0].inputs, ElementsAre(x, kNoValue, x));
  EXPECT_EQ(graph.nodes[0].outputs, graph.outputs);
}

TEST(Reader, TellsSizesFromNamesAndUnknowns) {
  const std::string shape =
      fields(1, {integer_field(1, 3), field(2, "batch"), integer_field(1, -1), ""});
  const std::string type = field(1, integer_field(1, 10) + field(2, shape));
  const Graph graph =
      read_bytes(model(input("x") + node("Relu", {"x"}, {"t"}) + node("Relu", {"t"}, {"y"}) +
                       field(13, field(1, "t") + field(2, type)) + output("y")))
          .graph;

  const ValueInfo& info = graph.values[graph.nodes[0].outputs[0]].info;
  EXPECT_EQ(info.dtype, DType::float16);
  EXPECT_THAT(
      info.shape.value(),
      ElementsAre(testing::FieldsAre(3, ""), testing::FieldsAre(std::nullopt, "batch"),
                  testing::FieldsAre(std::nullopt, ""), testing::FieldsAre(std::nullopt, "")));
  EXPECT_FALSE(graph.values[graph.inputs[0]].info.shape.has_value());
}

TEST(Reader, ReadsAttributesWithoutATypeOrWithoutAValue) {
  const std::string all =
      attribute("integer", integer_field(3, -4)) + attribute("text", field(4, "same")) +
      attribute("mixed", packed(8, {1, -2}) + unpacked(8, {3})) +
      attribute("floats", float_field(7, 0.5F) + float_field(7, 2)) +
      attribute("texts", fields(9, {"a", ""})) + attribute("zero", integer_field(20, 1)) +
      attribute("no floats", integer_field(20, 6)) + attribute("bare", "");
  const Attributes read =
      read_bytes(model(input("x") + node("Custom", {"x"}, {"y"}, all) + output("y")))
          .graph.nodes[0]
          .attributes;

  EXPECT_EQ(read.get<std::int64_t>("integer"), -4);
  EXPECT_EQ(read.get<std::string>("text"), "same");
  EXPECT_THAT(read.get<Integers>("mixed"), ElementsAre(1, -2, 3));
  EXPECT_THAT(read.get<std::vector<float>>("floats"), ElementsAre(0.5F, 2));
  EXPECT_THAT(read.get<Names>("texts"), ElementsAre("a", ""));
  EXPECT_EQ(read.get<float>("zero"), 0);
  EXPECT_THAT(read.get<std::vector<float>>("no floats"), IsEmpty());
  EXPECT_THAT(read.get<Integers>("bare"), IsEmpty());
}

TEST(Reader, ReadsTheNodesOfSubgraphs) {
  const std::string branch = node("Erf", {"x"}, {"inner"}) + output("inner");
  const Graph graph =
      read_bytes(model(input("x") +
                       node("Scan", {"x"}, {"y"}, attribute("body", field(6, branch))) +
                       output("y")))
          .graph;

  const Graph& inner = *graph.nodes[0].attributes.get<std::shared_ptr<const Graph>>("body");
  ASSERT_EQ(inner.nodes.size(), 1);
  EXPECT_EQ(inner.nodes[0].type, "Erf");
  EXPECT_EQ(inner.name(inner.nodes[0].inputs[0]), "x");
}

TEST(Reader, BoundsTheNestingOfSubgraphs) {
  std::string graph = output("y");
  for (int depth = 0; depth < 2000; ++depth) {
    graph = node("If", {"x"}, {"y"}, attribute("then_branch", field(6, graph)));
  }
  EXPECT_THAT([&] { read_bytes(model(input("x") + graph + output("y"))); },
              ThrowsMessage<Unsupported>(HasSubstr("nested more than")));
}

TEST(Reader, GivesInlinedNodesTheCallAsOriginAndNamesOfTheirOwn) {
  const auto inner = [](const std::string& from, const std::string& to) {
    return field(7, field(1, from) + field(2, to) + field(4, "Neg"));
  };
  const std::string function = field(1, "Twice") + field(10, "local") + field(4, "a") +
                               field(5, "b") + inner("a", "t") + inner("t", "b");
  const Model read = read_bytes(model(input("x") + node("Twice", {"x"}, {"y"}, field(7, "local")) +
                                      node("Relu", {"y"}, {"y/t"}) + output("y/t")) +
                                field(25, function));

  ASSERT_EQ(read.graph.nodes.size(), 3);
  EXPECT_EQ(read.file_nodes[0].type, "local.Twice");
  EXPECT_THAT(read.graph.nodes[1].origins, ElementsAre(0));
  EXPECT_EQ(read.graph.name(read.graph.outputs[0]), "y/t");
  EXPECT_EQ(read.graph.name(read.graph.nodes[0].outputs[0]), "y/t_1");
}

}  // namespace
}  // namespace lamina::onnx
