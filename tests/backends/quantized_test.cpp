// The fusions of quantised models, and the edges of their arithmetic.

#include <cmath>
#include <limits>

#include "backends/quantized_values.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

/// The kernels that do something other than moving data.
Names working_kernels(const TestModel& m) {
  Names kernels = kernels_of(m);
  std::erase_if(kernels, [](const std::string& name) { return name == "copy" || name == "view"; });
  return kernels;
}

std::string quantized_input(TestModel& m, const Shape& shape) {
  return Quantizer(m, 0x1p-7F).round_trip(m, m.input(shape));
}

std::string byte_weight(TestModel& m, const Shape& shape, const Shape& each = {},
                        int64_t axis = 0) {
  return dequantized_weight(m, shape, each, axis, 0x1p-9F);
}

TEST(QuantizedFusion, AConvolutionTakesTheConversionsAroundIt) {
  TestModel m;
  const std::string y =
      m.node("Conv", {quantized_input(m, {1, 8, 6, 6}), byte_weight(m, {5, 8, 3, 3}, {5}),
                      dequantized_bias(m, 5, 0x1p-16F)});
  m.output(Quantizer(m, 0x1p-6F).quantize(m, m.node("Relu", {y})));
  EXPECT_THAT(working_kernels(m), ElementsAre("quantize", "quantized_conv"));
  EXPECT_TRUE(matches_reference(m));
}

TEST(QuantizedFusion, AResultThatIsAlsoAnOutputStaysInFloats) {
  TestModel m;
  const std::string x = quantized_input(m, {4, 8});
  const std::string y = m.node("MatMul", {x, byte_weight(m, {8, 5})});
  m.output(x);
  m.output(y);
  m.output(Quantizer(m, 0x1p-6F).quantize(m, y));
  EXPECT_THAT(working_kernels(m),
              ElementsAre("quantize", "dequantize", "quantized_matmul", "quantize"));
  EXPECT_TRUE(matches_reference(m));
}

TEST(QuantizedFusion, WhatIntegersCannotComputeIsLeftToFloats) {
  const auto declines = [](void (*draw)(TestModel&)) {
    TestModel m;
    draw(m);
    EXPECT_THAT(kernels_of(m), Not(Contains("quantized_matmul")));
    EXPECT_TRUE(matches_reference(m));
  };
  // Only the weight is quantised.
  declines([](TestModel& m) {
    m.output(m.node("MatMul", {m.input(Shape{4, 8}), byte_weight(m, {8, 5})}));
  });
  // The scale changes along the sum.
  declines([](TestModel& m) {
    m.output(m.node("MatMul", {quantized_input(m, {4, 8}), byte_weight(m, {8, 8}, {8}, 0)}));
  });
  // A sum could wrap.
  declines([](TestModel& m) {
    m.output(m.node("MatMul", {quantized_input(m, {1, 34000}), byte_weight(m, {34000, 2})}));
  });
  declines([](TestModel& m) {
    m.output(
        m.node("Gemm", {quantized_input(m, {4, 8}), byte_weight(m, {8, 5})}, {{"alpha", 2.F}}));
  });
  declines([](TestModel& m) {
    const std::string x = m.node(
        "DequantizeLinear", {m.input(random_integers(m, DType::int16, {4, 8})), m.scalar(0.001F)});
    m.output(m.node("MatMul", {x, byte_weight(m, {8, 5})}));
  });
}

TEST(QuantizedFusion, ADynamicLayerIsTwoSteps) {
  for (const bool shows_sums : {false, true}) {
    TestModel m;
    const Names q = m.nodes("DynamicQuantizeLinear", {m.input(Shape{3, 20})}, 3);
    const std::string scales = m.node("Mul", {q[1], m.constant(m.uniform({9}, 0.01F, 0.02F))});
    const std::string sums =
        m.node("MatMulInteger", {q[0], m.constant(random_integers(m, DType::int8, {20, 9})), q[2]});
    const std::string y = m.node("Mul", {m.node("Cast", {sums}, {{"to", int64_t{1}}}), scales});
    m.output(m.node("Gelu", {m.node("Add", {y, m.constant(Shape{9})})}));
    if (shows_sums) {
      m.output(sums);
      EXPECT_THAT(fused_groups(m), Contains("MatMulInteger"));
    } else {
      EXPECT_THAT(fused_groups(m),
                  ElementsAre("DynamicQuantizeLinear", "Mul+MatMulInteger+Cast+Mul+Add+Gelu"));
    }
    EXPECT_TRUE(matches_reference(m, m.load(), m.feeds()));
  }
}

TEST(QuantizedFusion, PoolingAndJoiningStayInBytesIfTheScaleDoes) {
  for (const bool same : {true, false}) {
    TestModel m;
    const Quantizer first(m, 0x1p-7F);
    const Quantizer second = same ? first : Quantizer(m, 0x1p-6F);
    const std::string x = first.round_trip(m, m.input(Shape{1, 20, 6, 6}));
    const std::string pooled = second.round_trip(
        m, m.node("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}}));
    m.output(second.quantize(m, m.node("Concat", {pooled, x}, {{"axis", int64_t{1}}})));
    EXPECT_THAT(kernels_of(m), Contains(same ? "quantized_max_pool" : "max_pool"));
    EXPECT_EQ(std::ranges::count(kernels_of(m), "dequantize"), same ? 0 : 2);
    EXPECT_TRUE(matches_reference(m));
  }
}

TEST(QuantizedFusion, ArithmeticStaysInBytesUnlessItBroadcasts) {
  for (const int64_t rows : {7, 1}) {
    TestModel m;
    const std::string sum =
        m.node("Add", {quantized_input(m, {7, 9}), quantized_input(m, {rows, 9})});
    m.output(Quantizer(m, 0x1p-6F).quantize(m, m.node("Relu", {sum})));
    EXPECT_THAT(kernels_of(m), Contains(rows == 7 ? "quantized_elementwise" : "elementwise"));
    EXPECT_TRUE(matches_reference(m));
  }
}

TEST(QuantizedArithmetic, SumsOfBytesOfAnySignsMatchTheReference) {
  for (const TestTarget& target : integer_targets()) {
    const ScopedVariable isa("LAMINA_ISA", target.isa);
    for (int seed = 0; seed < 32; ++seed) {
      TestModel m(seed);
      const std::string sum =
          m.node("Add", {quantized_input(m, {5, 131}), quantized_input(m, {5, 131})});
      m.output(Quantizer(m, 0x1p-6F).quantize(m, seed % 2 == 0 ? sum : m.node("Relu", {sum})));
      EXPECT_TRUE(matches_reference(m)) << target.name() << ", seed " << seed;
    }
  }
}

TEST(QuantizedArithmetic, TiesInASumOfBytesGoAsInTheFile) {
  TestModel m;
  const auto operand = [&](int zero) {
    return m.node("DequantizeLinear", {m.input(random_integers(m, DType::uint8, {4096})),
                                       m.scalar(0.1F), m.constant(filled(DType::uint8, {}, zero))});
  };
  m.output(m.node("QuantizeLinear", {m.node("Add", {operand(100), operand(7)}), m.scalar(0.2F),
                                     m.constant(filled(DType::uint8, {}, 33))}));
  EXPECT_TRUE(matches_reference(m));
}

TEST(QuantizedArithmetic, TheLargestProductsAreSummedExactly) {
  for (const TestTarget& target : integer_targets()) {
    const ScopedVariable isa("LAMINA_ISA", target.isa);
    // Winograd's sums are four times as large, which 917 channels allow and 918 do not.
    for (const int64_t channels : {917, 918}) {
      TestModel m;
      m.output(m.node("ConvInteger", {m.input(filled(DType::uint8, {1, channels, 14, 14}, 255)),
                                      m.constant(filled(DType::int8, {32, channels, 3, 3}, -128)),
                                      "", m.constant(filled(DType::int8, {}, 127))}));
      const Tensor want =
          filled(DType::int32, {1, 32, 12, 12}, static_cast<double>(channels) * 9 * 255 * -255);
      EXPECT_TRUE(is_close(m.load({.fallback = false}).run(m.feeds())[0], want));
      const bool transforms = channels == 917 && !cpu::has_vnni(cpu::choose_isa());
      EXPECT_THAT(kernels_of(m), Contains(transforms ? "quantized_winograd" : "quantized_conv"));
    }
  }
}

TEST(QuantizedArithmetic, HalvesGoToEvenBeforeTheZeroPointIsAdded) {
  constexpr float kInfinite = std::numeric_limits<float>::infinity();
  const std::vector<float> x = {0.25, 0.75, 1.25, -0.25, -0.75, 1e30F, -kInfinite, kInfinite, NAN};
  const std::vector<int8_t> y = {3, 5, 5, 3, 1, 127, -128, 127, -128};
  for (const TestTarget& target : integer_targets()) {
    const ScopedVariable isa("LAMINA_ISA", target.isa);
    TestModel m;
    const std::string many = m.node("Tile", {m.input(make_tensor({9}, x)), m.integers({15})});
    m.output(
        m.node("QuantizeLinear", {many, m.scalar(0.5), m.constant(filled(DType::int8, {}, 3))}));
    const Tensor got = m.load().run(m.feeds())[0];
    for (int64_t index = 0; index < got.size(); ++index) {
      EXPECT_EQ(got.data<int8_t>()[index], y[index % 9]) << index;
    }
    EXPECT_TRUE(matches_reference(m));
  }
}

TEST(QuantizedArithmetic, DynamicQuantizationOfNothingZerosAndNaN) {
  for (const std::vector<float>& x : {std::vector<float>(), {0, 0}, {1, NAN, -2}}) {
    TestModel m;
    for (const std::string& name :
         m.nodes("DynamicQuantizeLinear", {m.input(make_tensor({std::ssize(x)}, x))}, 3)) {
      m.output(name);
    }
    const Named<Tensor> got = m.load().run(m.feeds());
    const Named<Tensor> want = m.load({.backend = "reference"}).run(m.feeds());
    EXPECT_TRUE(is_close(got[0], want[0]));
    EXPECT_TRUE(is_close(got[1], filled(DType::float32, {}, x.size() == 3 ? NAN : 1)));
    EXPECT_TRUE(is_close(got[2], filled(DType::uint8, {}, 0)));
  }
}

TEST(QuantizedArithmetic, EachRowMayHaveItsOwnZeroPoint) {
  TestModel m;
  m.output(m.node("MatMulInteger", {m.input(make_tensor<uint8_t>({2, 2}, {1, 2, 3, 4})),
                                    m.constant(make_tensor<int8_t>({2, 2}, {1, 10, 100, -1})),
                                    m.constant(make_tensor<uint8_t>({2}, {1, 5}))}));
  EXPECT_TRUE(
      is_close(m.load().run(m.feeds())[0], make_tensor<int32_t>({2, 2}, {100, -1, -102, -19})));
}

TEST(QuantizedRefusals, NameTheCause) {
  const auto quantize = [](const Shape& scale, const Attributes& attributes) {
    TestModel m;
    m.output(m.node("QuantizeLinear", {m.input(Shape{2, 6}), m.constant(scale)}, attributes));
    m.load().run(m.feeds());
  };
  EXPECT_THAT([&] { quantize({}, {{"output_dtype", int64_t{22}}}); },
              ThrowsMessage<Unsupported>(HasSubstr("int4")));
  EXPECT_THAT([&] { quantize({5}, {}); },
              ThrowsMessage<InvalidInput>(HasSubstr("one for each along axis 1")));
  EXPECT_THAT([&] { quantize({2, 2}, {{"block_size", int64_t{2}}}); },
              ThrowsMessage<InvalidInput>(HasSubstr("need a scale of [2,3]")));
}

}  // namespace
}  // namespace lamina::test
