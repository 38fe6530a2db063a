// What random draws do not reach: the edges of each type, bad indices, and sizes that change.

#include <cmath>

#include "base/elements.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr DType kEveryType[] = {DType::float32, DType::float64, DType::float16, DType::bfloat16,
                                DType::boolean, DType::int8,    DType::int16,   DType::int32,
                                DType::int64,   DType::uint8,   DType::uint16,  DType::uint32,
                                DType::uint64};

class TypedKernels : public testing::TestWithParam<TestTarget> {
 protected:
  Options options(int threads = 1) const {
    return {.backend = GetParam().backend, .threads = threads, .fallback = false};
  }

  /// Integers to the last bit, and reals to the last bit but for the kind of NaN.
  void expect_exact(const TestModel& model) const {
    const Named<Tensor> got = model.load(options()).run(model.feeds());
    const Named<Tensor> want = model.load({.backend = "reference"}).run(model.feeds());
    for (size_t index = 0; index < want.size(); ++index) {
      SCOPED_TRACE("output " + std::to_string(index));
      if (is_floating(want[index].dtype())) {
        EXPECT_TRUE(is_close(got[index], want[index], 0));
      } else {
        EXPECT_EQ(to_integers(got[index]), to_integers(want[index]));
      }
    }
  }

  ScopedVariable isa{"LAMINA_ISA", GetParam().isa};
};

/// The limits of every type, and numbers that lie on or beside a tie of each rounding.
Tensor edges_of(DType dtype) {
  if (!is_floating(dtype)) {
    Shape values;
    for (int bit = 0; bit < 64; ++bit) {
      const uint64_t power = uint64_t{1} << bit;
      for (const uint64_t value : {power, power - 1, power + (power >> 8) + 1}) {
        values.insert(values.end(), {static_cast<int64_t>(value), static_cast<int64_t>(-value)});
      }
    }
    Tensor tensor(dtype, {std::ssize(values)});
    store(values, tensor);
    return tensor;
  }
  std::vector<double> values{0, std::nan(""), HUGE_VAL, 65504, 65519, 65520, 3.4e38};
  for (int exponent = -27; exponent < 66; ++exponent) {
    for (const double factor : {1.0, 1.5, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-11,
                                1 + 0x3p-11, 1 + 0x1p-11 + 0x1p-40, 2 - 0x1p-23}) {
      values.push_back(std::ldexp(factor, exponent));
    }
  }
  for (size_t index = values.size(); index-- > 0;) {
    values.push_back(-values[index]);
  }
  Tensor tensor(dtype, {std::ssize(values)});
  store(values, tensor);
  return tensor;
}

TEST_P(TypedKernels, EveryCastRoundsAndWrapsAsTheReferenceDoes) {
  for (const DType from : kEveryType) {
    SCOPED_TRACE(name_of(from));
    TestModel m;
    const std::string x = m.input(edges_of(from));
    for (const DType to : kEveryType) {
      m.output(m.node("Cast", {x}, {{"to", static_cast<int64_t>(to)}}));
    }
    expect_exact(m);
  }
}

TEST_P(TypedKernels, IntegersWrapAtTheirLimits) {
  for (const DType dtype :
       {DType::int8, DType::uint16, DType::int32, DType::uint32, DType::int64}) {
    SCOPED_TRACE(name_of(dtype));
    TestModel m;
    const Tensor edges = edges_of(dtype);
    Shape others = to_integers(edges);
    std::erase(others, 0);
    const Tensor column(dtype, {std::ssize(others), 1});
    store(others, column);
    const Names both{m.input(edges), m.input(column)};
    for (const char* type : {"Add", "Sub", "Mul", "Div", "Mod", "Max", "Less", "Equal"}) {
      m.output(m.node(type, both));
    }
    m.output(m.node("Mod", both, {{"fmod", int64_t{1}}}));
    m.output(m.node("Abs", {both[0]}));
    m.output(m.node("ArgMin", {both[0]}, {{"select_last_index", int64_t{1}}}));
    m.output(m.nodes("TopK", {both[0], m.integers({3})}, 2)[1]);
    expect_exact(m);
  }
}

TEST_P(TypedKernels, NanAndInfinityAreComparedAndRankedAsInTheReference) {
  for (const DType dtype : {DType::float32, DType::float64, DType::float16}) {
    SCOPED_TRACE(name_of(dtype));
    TestModel m;
    const Tensor values(dtype, {9});
    store(
        std::vector<double>{1, -0.0, HUGE_VAL, std::nan(""), 0, -3, -HUGE_VAL, std::nan(""), 0.75},
        values);
    const std::string x = m.node("Tile", {m.input(values), m.integers({5})});
    const std::string column = m.node("Unsqueeze", {x, m.integers({1})});
    for (const char* type : {"Equal", "Less", "GreaterOrEqual", "Min", "Mod"}) {
      m.output(m.node(type, {x, column}));
    }
    m.output(m.node("Mod", {x, column}, {{"fmod", int64_t{1}}}));
    m.output(m.node("Sign", {x}));
    m.output(m.node("IsNaN", {x}));
    const std::string sums = m.node("Add", {x, column});
    for (const int64_t one : {0, 1}) {
      m.output(m.node("ArgMax", {sums}, {{"axis", one}}));
      m.output(m.node("ArgMin", {sums}, {{"axis", one}, {"select_last_index", int64_t{1}}}));
      m.output(m.nodes("TopK", {sums, m.integers({12})}, 2, {{"largest", one}})[1]);
      for (const int64_t other : {0, 1}) {
        m.output(m.node("IsInf", {x}, {{"detect_positive", one}, {"detect_negative", other}}));
      }
    }
    expect_exact(m);
  }
}

TEST_P(TypedKernels, SineAndCosineKeepTheirDigitsNearEveryZero) {
  std::vector<float> values;
  for (double turns = 1; turns < 1e9; turns = std::ceil(turns * 1.001)) {
    values.push_back(static_cast<float>(turns * std::acos(0.0)));
    values.push_back(static_cast<float>(-turns * 0.37));
  }
  TestModel m;
  const std::string x = m.input(make_tensor({std::ssize(values)}, values));
  m.output(m.node("Sin", {x}));
  m.output(m.node("Cos", {x}));
  const Named<Tensor> got = m.load(options()).run(m.feeds());
  for (size_t i = 0; i < values.size(); ++i) {
    const double angle = values[i];
    ASSERT_NEAR(got[0].data<float>()[i] / std::sin(angle), 1, 3e-7) << angle;
    ASSERT_NEAR(got[1].data<float>()[i] / std::cos(angle), 1, 3e-7) << angle;
  }
}

TEST_P(TypedKernels, LogSumExpTakesInfinitiesAndLargeValues) {
  constexpr float kHuge = std::numeric_limits<float>::infinity();
  TestModel m;
  const std::string x =
      m.input(make_tensor<float>({4, 2}, {kHuge, 1, -kHuge, -kHuge, 900, 901, -900, -kHuge}));
  m.output(m.node("ReduceLogSumExp", {x, m.integers({1})}));
  EXPECT_TRUE(matches_reference(m, options()));
}

TEST_P(TypedKernels, AnIndexOutOfRangeNamesTheNodeAndSpoilsNothing) {
  for (const std::string type :
       {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}) {
    SCOPED_TRACE(type);
    TestModel m;
    const Tensor indices = make_tensor({50'000, 1}, Shape(50'000, -7));
    Names inputs{m.input(Shape{7, 1}), m.input(indices)};
    if (type.starts_with("Scatter")) {
      inputs.push_back(m.input(indices.shape()));
    }
    const std::string node = m.node(type, inputs);
    m.output(node);
    const Session session = m.load(options(3));
    for (const int64_t bad : {int64_t{7}, int64_t{-8}, std::numeric_limits<int64_t>::min()}) {
      indices.data<int64_t>()[49'000] = bad;
      EXPECT_THAT([&] { session.run(m.feeds()); },
                  ThrowsMessage<InvalidInput>(
                      testing::AllOf(HasSubstr(node), HasSubstr("index " + std::to_string(bad)))));
    }
    indices.data<int64_t>()[49'000] = 6;
    EXPECT_TRUE(matches_reference(m, session, m.feeds()));
  }
}

TEST_P(TypedKernels, EmptyTensorsAreGatheredAndScattered) {
  TestModel m;
  const std::string none = m.input(Tensor(DType::int64, {0, 1}));
  m.output(m.node("ScatterND", {m.input(Shape{3, 4}), none, m.input(Shape{0, 4})}));
  m.output(m.node("GatherND", {m.input(Shape{3, 4}), m.input(Tensor(DType::int64, {2, 0}))}));
  EXPECT_TRUE(matches_reference(m, options()));

  m.output(m.node("Gather", {m.input(Shape{0, 4}), m.input(make_tensor<int64_t>({2}, {0, 0}))}));
  EXPECT_THROW(m.load(options()).run(m.feeds()), InvalidInput);
}

TEST_P(TypedKernels, DividingAnIntegerByZeroNamesTheNode) {
  for (const char* type : {"Div", "Mod"}) {
    TestModel m;
    Shape divisors(70'000, 3);
    divisors[60'000] = 0;
    const std::string x = m.input(make_tensor({std::ssize(divisors)}, divisors));
    const std::string node = m.node(type, {x, x});
    m.output(node);
    EXPECT_THAT([&] { m.load(options(3)).run(m.feeds()); },
                ThrowsMessage<InvalidInput>(testing::AllOf(HasSubstr(node), HasSubstr("by zero"))));
  }
}

TEST_P(TypedKernels, AnEinsumFollowsNewSizesAndRefusesThoseThatDiffer) {
  TestModel m;
  const std::string a = m.input(Shape{2, 3, 4, 5});
  const std::string b = m.input(Shape{5, 6, 4, 7});
  m.output(m.node("Einsum", {a, b}, {{"equation", std::string("ijkl,lmkn->mijn")}}));
  const Session session = m.load(options());
  EXPECT_TRUE(matches_reference(m, session, m.feeds()));
  for (const auto& [first, second] :
       {std::pair<Shape, Shape>{{4, 2, 3, 9}, {9, 2, 3, 5}}, {{4, 1, 3, 9}, {1, 2, 3, 5}}}) {
    EXPECT_TRUE(matches_reference(m, session, {{a, m.uniform(first)}, {b, m.uniform(second)}}));
  }
  // The products of the summed sizes agree.
  EXPECT_THAT([&] { session.run({{a, m.uniform({2, 3, 4, 5})}, {b, m.uniform({4, 6, 5, 7})}}); },
              ThrowsMessage<InvalidInput>(HasSubstr("equation")));
}

INSTANTIATE_TEST_SUITE_P(All, TypedKernels, testing::ValuesIn(all_targets()),
                         [](const auto& test) { return test.param.name(); });

Tensor halves(const Shape& shape, double value) {
  Tensor tensor(DType::float16, shape);
  store(std::vector<double>(tensor.size(), value), tensor);
  return tensor;
}

TEST(HalfPrecision, AChainFusesBetweenTwoCastsAndLeavesItsTableNarrow) {
  TestModel m;
  const std::string rows =
      m.node("Gather", {m.constant(halves({9, 4}, 1)), m.input(make_tensor<int64_t>({2}, {8, 0}))});
  m.output(m.node("Relu", {m.node("MatMul", {rows, m.constant(halves({4, 8}, 2))})}));
  EXPECT_THAT(kernels_of(m), testing::ElementsAre("gather", "cast", "matmul", "cast"));
}

TEST(HalfPrecision, OnlyACastOrNotFusingRoundsWhatLiesBetweenNodes) {
  const auto result = [](bool casts, bool fuse) {
    TestModel m;
    const std::string large = m.constant(halves({1}, 4096));
    std::string sum = m.node("Add", {m.input(halves({1}, 1)), large});
    if (casts) {
      sum = m.node("Cast", {m.node("Cast", {sum}, {{"to", int64_t{1}}})}, {{"to", int64_t{10}}});
    }
    m.output(m.node("Sub", {sum, large}));
    return to_doubles(m.load({.fuse = fuse, .fallback = false}).run(m.feeds())[0])[0];
  };
  EXPECT_EQ(result(false, true), 1);
  EXPECT_EQ(result(true, true), 0);
  EXPECT_EQ(result(false, false), 0);
}

}  // namespace
}  // namespace lamina::test
