// Walks the table of functions and the operators that express themselves in it, so that neither can
// gain a row that does not fuse.

#include "ops/functions.h"

#include <set>

#include "fusion/fixture.h"
#include "ops/elementwise.h"
#include "ops/family.h"

namespace lamina::test {
namespace {

/// A way to use an elementwise operator.
struct Usage {
  OperatorRow row;
  Attributes attributes;
  size_t inputs;
};

/// Each operator with its defaults, and with the attributes that lead to other instructions.
std::vector<Usage> all_usages() {
  const std::map<std::string_view, Attributes> others{
      {"Gelu", {{"approximate", std::string("tanh")}}}, {"Swish", {{"alpha", 1.5F}}}};
  std::vector<Usage> usages;
  for (const OperatorRow& row : elementwise_operators()) {
    for (size_t inputs = row.least_inputs; inputs <= std::min<size_t>(row.most_inputs, 3);
         ++inputs) {
      usages.push_back({row, {}, inputs});
      if (others.contains(row.type)) {
        usages.push_back({row, others.at(row.type), inputs});
      }
    }
  }
  return usages;
}

TEST(FunctionTable, EachRowIsReachedByAnOperator) {
  std::set<Function> reached;
  for (const Usage& usage : all_usages()) {
    const OperatorPointer op = usage.row.make({.attributes = usage.attributes});
    const auto* elementwise = dynamic_cast<const ElementwiseOperator*>(op.get());
    ASSERT_NE(elementwise, nullptr) << usage.row.type;
    Epilogue epilogue;
    elementwise->express(epilogue, std::vector(usage.inputs, Source::result()));
    for (const Instruction& instruction : epilogue.code) {
      reached.insert(instruction.function);
    }
  }
  for (int index = 0; index < kFunctionCount; ++index) {
    const FunctionRow& row = row_of(static_cast<Function>(index));
    EXPECT_TRUE(reached.contains(row.function)) << "no operator gives " << row.name;
  }
}

/// Odd multiples of 1/8 below 1. A sum of seven products of them is exact and never zero, so a
/// function with a step or a pole gets the same argument from every backend.
Tensor odd_eighths(TestModel& m, Shape shape) {
  Tensor tensor(DType::float32, std::move(shape));
  std::generate_n(tensor.data<float>(), tensor.size(),
                  [&] { return static_cast<float>(2 * m.between(-4, 3) + 1) / 8; });
  return tensor;
}

class Operators : public OnEachTarget {};

TEST_P(Operators, EachJoinsTheKernelBeforeIt) {
  const Shape shape{2, 7, 5, 7};
  size_t count = 0;
  for (const Usage& usage : all_usages()) {
    for (const std::string head : {"Conv", "ConvTranspose", "MatMul", "Mul"}) {
      if (!is_sampled(GetParam(), count++, 29)) {
        continue;
      }
      const std::string type(usage.row.type);
      SCOPED_TRACE(testing::Message() << type << " of " << usage.inputs << " after " << head);
      TestModel m;
      const Shape weight = head.starts_with("Conv") ? Shape{7, 7, 1, 1}
                           : head == "MatMul"       ? Shape{7, 7}
                                                    : Shape{7};
      Names inputs{
          m.node(head, {m.input(odd_eighths(m, shape)), m.constant(odd_eighths(m, weight))})};
      while (inputs.size() < usage.inputs) {
        inputs.push_back(type == "Clip" ? m.scalar(inputs.size() == 1 ? -0.5F : 0.75F)
                                        : m.input(odd_eighths(m, shape)));
      }
      m.output(m.node(type, inputs, usage.attributes));
      const Session session = m.load(options());
      EXPECT_THAT(operators_by_step(session, m.feeds()), testing::ElementsAre(Names{head, type}));
      EXPECT_TRUE(matches_reference(m, session, m.feeds()));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Fusion, Operators, testing::ValuesIn(all_targets()), target_name);
INSTANTIATE_TEST_SUITE_P(Gpu, Operators, testing::ValuesIn(gpu_targets({"f32"})), target_name);

}  // namespace
}  // namespace lamina::test
