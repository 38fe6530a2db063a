// Staged products, in bfloat16, split floats and bytes: by each instruction set that has them, and
// by plain loops.

#include <cmath>
#include <nlohmann/json.hpp>

#include "backends/cases.h"
#include "backends/cpu/isa.h"
#include "base/elements.h"
#include "base/os.h"
#include "inspect/difference.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

/// Values of `LAMINA_ISA`. With AVX2 the products are plain loops.
Names staged_isas() {
  const ScopedVariable uncapped("LAMINA_ISA", "");
  const cpu::Isa widest = cpu::choose_isa();
  Names isas{std::string(cpu::name_of(std::min(widest, cpu::Isa::avx2)))};
  if (cpu::has_bfloat16(widest)) {
    isas.emplace_back("avx512");
  }
  if (cpu::has_amx(widest)) {
    isas.emplace_back("amx");
  }
  return isas;
}

/// The named cases, each with the kernel that it must now reach.
std::vector<Case> cases_for(const char* kernel, const Names& names) {
  std::vector<Case> cases = all_cases();
  std::erase_if(cases,
                [&](const Case& entry) { return std::ranges::count(names, entry.name) == 0; });
  for (Case& entry : cases) {
    entry.cpu_kernel = kernel;
  }
  return cases;
}

std::vector<Case> joined(std::vector<Case> first, const std::vector<Case>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Case> product_cases(const char* conv, const char* matmul) {
  return joined(cases_for(conv, {"pointwise", "direct", "deep", "first_layer", "grouped",
                                 "long_line", "long_axis", "planar"}),
                cases_for(matmul, {"matmul", "gemm", "ProductOfFewRows"}));
}

std::vector<Case> byte_cases() {
  return joined(cases_for("quantized_conv_staged", {"byte_conv", "quantized_block"}),
                cases_for("quantized_matmul_staged",
                          {"byte_matmul", "dynamic_layer", "quantized_linear_layer"}));
}

class StagedCases : public testing::TestWithParam<std::tuple<std::string, Case>> {
 protected:
  /// `check` is given each draw, and options with fallback forbidden.
  static void for_each_draw(const std::string& precision,
                            const std::function<void(const TestModel&, Options)>& check) {
    const auto& [isa, entry] = GetParam();
    const std::string wanted = os::environment("LAMINA_TEST_DRAWS");
    const int usual = isa == "amx" || isa == "avx512" ? 20 : 10;
    const int draws = wanted.empty() ? usual : std::max(std::stoi(wanted) / 4, usual);
    const ScopedVariable capped("LAMINA_ISA", isa);
    const ScopedVariable always("LAMINA_STAGED", "always");
    Names kernels;
    for (int seed = 0; seed * entry.rarity < draws; ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      TestModel model(seed);
      if (precision == "bf16") {
        model.draw_bfloat16();
      }
      entry.draw(model);
      const Options options{.precision = precision, .threads = 1 + seed % 3, .fallback = false};
      check(model, options);
      if (std::ranges::count(kernels, entry.cpu_kernel) == 0) {
        kernels = kernels_of(model, options);
      }
    }
    EXPECT_THAT(kernels, testing::Contains(entry.cpu_kernel));
  }
};

using Bfloat16Products = StagedCases;
using Bfloat16Attention = StagedCases;
using StagedExactly = StagedCases;

/// For operands that bfloat16 holds, nothing is rounded.
testing::AssertionResult loses_nothing(const TestModel& model, const Options& options) {
  return is_close(model.load(options).run(model.feeds())[0],
                  model.load({.backend = "reference"}).run(model.feeds())[0]);
}

TEST_P(Bfloat16Products, MatchTheReference) {
  for_each_draw("bf16", [](const TestModel& model, Options options) {
    EXPECT_TRUE(matches_reference(model, options));
    // Fusion may fold a scale into the weights.
    options.fuse = false;
    EXPECT_TRUE(loses_nothing(model, options));
  });
}

TEST_P(Bfloat16Attention, MatchesTheReference) {
  for_each_draw("bf16", [](const TestModel& model, const Options& options) {
    EXPECT_TRUE(matches_reference(model, options));
  });
}

TEST_P(StagedExactly, MatchTheReference) {
  for_each_draw("f32", [](const TestModel& model, const Options& options) {
    EXPECT_TRUE(matches_reference(model, options));
  });
}

/// Without AMX, AVX-512 has kernels only for bfloat16.
auto on_each_isa(const std::vector<Case>& cases, bool in_bfloat16 = true) {
  Names isas = staged_isas();
  std::erase_if(isas, [&](const std::string& isa) { return !in_bfloat16 && isa == "avx512"; });
  return testing::Combine(testing::ValuesIn(isas), testing::ValuesIn(cases));
}

std::string isa_and_case(const testing::TestParamInfo<StagedCases::ParamType>& test) {
  return std::get<0>(test.param) + "_" + std::get<1>(test.param).name;
}

INSTANTIATE_TEST_SUITE_P(Staged, Bfloat16Products,
                         on_each_isa(product_cases("conv_bf16", "matmul_bf16")), isa_and_case);
INSTANTIATE_TEST_SUITE_P(Staged, Bfloat16Attention,
                         on_each_isa(cases_for("attention_bf16",
                                               {"StandardAttention", "SpelledOutAttention"})),
                         isa_and_case);
INSTANTIATE_TEST_SUITE_P(Split, StagedExactly,
                         on_each_isa(product_cases("conv_split", "matmul_split"), false),
                         isa_and_case);
INSTANTIATE_TEST_SUITE_P(Bytes, StagedExactly, on_each_isa(byte_cases(), false), isa_and_case);

class StagedProducts : public testing::TestWithParam<std::string> {
  ScopedVariable isa_{"LAMINA_ISA", GetParam()};
  ScopedVariable always_{"LAMINA_STAGED", "always"};
};

TEST_P(StagedProducts, ResidualsMeetTheirOwnPixelsBetweenTheGaps) {
  for (const char* activation : {"Relu", "Tanh"}) {
    TestModel m;
    m.draw_bfloat16();
    const std::string sums =
        m.node("Conv", {m.input({2, 33, 21, 23}), m.constant({50, 33, 3, 3}), m.constant({50})},
               {{"pads", Shape{1, 1, 1, 1}}});
    m.output(m.node(activation, {m.node("Add", {sums, m.input({2, 50, 21, 23})})}));
    EXPECT_TRUE(loses_nothing(m, {.precision = "bf16", .threads = 2, .fallback = false}));
  }
}

/// The types in which the steps of one kernel keep their results.
Names stored_by(const std::string& kernel, const Session& session, const Feeds& feeds) {
  Names types;
  const nlohmann::json report = nlohmann::json::parse(session.explain(feeds));
  for (const nlohmann::json& step : report["steps"]) {
    if (step["kernel"] == kernel) {
      types.push_back(step["outputs"][0].value("stored", "float32"));
    }
  }
  return types;
}

TEST_P(StagedProducts, TensorsBetweenThemAreNarrowAndAResidualIsOverwritten) {
  for (const char* activation : {"Relu", "Tanh"}) {
    for (const bool is_read_later : {false, true}) {
      TestModel m;
      const auto conv = [&](const std::string& x, int64_t inputs, int64_t outputs, int64_t side) {
        return m.node("Conv",
                      {x, m.constant(m.uniform({outputs, inputs, side, side}, -0.1F, 0.1F))},
                      {{"pads", Shape(4, side / 2)}});
      };
      const std::string shortcut = conv(m.input({2, 17, 19, 18}), 17, 40, 1);
      const std::string inner = m.node(activation, {conv(shortcut, 40, 21, 3)});
      const std::string sum =
          m.node(activation, {m.node("Add", {conv(inner, 21, 40, 3), shortcut})});
      m.output(conv(sum, 40, 5, 1));
      if (is_read_later) {
        m.output(m.node("Neg", {shortcut}));
      }
      const Session session = m.load({.precision = "bf16", .threads = 2, .fallback = false});
      EXPECT_THAT(stored_by("conv_bf16", session, m.feeds()),
                  testing::ElementsAre(is_read_later ? "float32" : "bfloat16", "bfloat16",
                                       "bfloat16", "float32"));
      EXPECT_TRUE(matches_reference(m, session, m.feeds()));
    }
  }
}

TEST_P(StagedProducts, AHiddenLayerIsNarrowAtEachLength) {
  TestModel m;
  const std::string x = m.input({2, 9, 40});
  const std::string hidden = m.node("Gelu", {m.node("MatMul", {x, m.constant({40, 70})})});
  m.output(m.node("Add", {m.node("MatMul", {hidden, m.constant({70, 40})}), x}));
  const Session session = m.load({.precision = "bf16", .fallback = false});
  for (const int64_t length : {9, 50, 2, 9}) {
    const Tensor tokens = m.uniform({2, length, 40});
    Feeds feeds;
    feeds.add(x, tokens);
    EXPECT_THAT(stored_by("matmul_bf16", session, feeds),
                testing::ElementsAre("bfloat16", "float32"));
    EXPECT_TRUE(matches_reference(m, session, feeds));
  }
}

TEST_P(StagedProducts, RoundToTheNearestEvenAndKeepNaN) {
  constexpr float kStep = 0x1p-7F;
  const std::vector<float> given = {1 + kStep / 2, 1 + 3 * kStep / 2, 1 + kStep * 0.51F, NAN};
  const Tensor want = make_tensor({4}, std::vector<float>{1, 1 + 2 * kStep, 1 + kStep, NAN});
  const Tensor one = make_tensor({1, 1}, std::vector<float>{1});
  for (const bool as_weight : {false, true}) {
    TestModel m;
    const std::string product =
        as_weight ? m.node("MatMul", {m.input(one), m.constant(make_tensor({1, 4}, given))})
                  : m.node("MatMul", {m.input(make_tensor({4, 1}, given)), m.constant(one)});
    m.output(m.node("Reshape", {product, m.integers({4})}));
    EXPECT_TRUE(
        is_close(m.load({.precision = "bf16", .fallback = false}).run(m.feeds())[0], want, 0));
  }
}

TEST_P(StagedProducts, SplitFloatsKeepAllTheirBits) {
  for (const bool as_weight : {false, true}) {
    TestModel m;
    Tensor values = m.uniform({40, 40});
    Tensor identity = m.uniform({40, 40}, 0, 0);
    for (int64_t index = 0; index < values.size(); ++index) {
      values.data<float>()[index] = std::ldexp(values.data<float>()[index] / 3, index % 200 - 72);
      identity.data<float>()[index] = index % 41 == 0 ? 1 : 0;
    }
    values.data<float>()[0] = std::numeric_limits<float>::max();
    m.output(m.node("MatMul", {m.input(as_weight ? identity : values),
                               m.constant(as_weight ? values : identity)}));
    EXPECT_THAT(kernels_of(m), testing::ElementsAre("matmul_split"));
    EXPECT_TRUE(is_close(m.load().run(m.feeds())[0], values, 0));
  }
}

TEST_P(StagedProducts, SplitFloatsAreSummedAsWellAsPlainOnes) {
  for (const float lowest : {-1, 0}) {
    TestModel m;
    m.output(m.node("MatMul", {m.input(m.uniform({20, 4096}, lowest, 1)),
                               m.constant(m.uniform({4096, 20}, lowest, 1))}));
    EXPECT_TRUE(is_close(m.load().run(m.feeds())[0],
                         m.load({.backend = "reference"}).run(m.feeds())[0], 1e-6));
  }
}

TEST_P(StagedProducts, SplitFloatsKeepInfinityAndNaN) {
  constexpr float kInfinite = std::numeric_limits<float>::infinity();
  const std::vector<float> odd = {kInfinite, -kInfinite, NAN, 1.1F};
  const std::vector<float> plain = {1, -0.3F, 0, 1e-20F};
  for (const bool as_weight : {false, true}) {
    TestModel m;
    m.output(m.node("MatMul", {m.input(make_tensor({4, 1}, as_weight ? plain : odd)),
                               m.constant(make_tensor({1, 4}, as_weight ? odd : plain))}));
    EXPECT_TRUE(matches_reference(m));
  }
}

TEST_P(StagedProducts, BytesAreSummedExactlyWithAnyZeroPointOfTheData) {
  for (int seed = 0; seed < 24; ++seed) {
    TestModel m(seed);
    const auto bytes = [&](bool is_signed, Shape shape) {
      const float low = is_signed ? -128 : 0;
      return converted(m.uniform(std::move(shape), low, low + 255),
                       is_signed ? DType::int8 : DType::uint8);
    };
    const int64_t groups = m.pick({1, 1, 2});
    const int64_t channels = m.pick({3, 64, 70});
    const int64_t kernel = m.between(1, 3);
    const bool signed_data = seed % 2 == 0;
    const Tensor weight =
        bytes(seed % 3 != 0, {groups * m.between(1, 50), channels, kernel, kernel});
    const Tensor middle = make_tensor({}, std::vector<uint8_t>{128});
    m.output(
        m.node("ConvInteger",
               {m.input(bytes(signed_data, {m.between(1, 2), groups * channels, 13, 17})),
                m.constant(weight), m.input(bytes(signed_data, {})),
                weight.dtype() == DType::uint8 ? m.constant(middle) : ""},
               {{"group", groups}, {"pads", m.sizes(4, 0, 2)}, {"strides", m.sizes(2, 1, 2)}}));
    EXPECT_TRUE(matches_reference(m, {.threads = 1 + seed % 3})) << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Staged, StagedProducts, testing::ValuesIn(staged_isas()),
                         [](const auto& test) { return test.param; });

TEST(Bfloat16, IsRefusedWithoutTheInstructions) {
  const ScopedVariable isa("LAMINA_ISA", "avx2");
  TestModel m;
  m.output(m.node("Relu", {m.input({3})}));
  EXPECT_THAT([&] { m.load({.precision = "bf16"}); },
              testing::ThrowsMessage<Unsupported>(testing::HasSubstr("needs AVX-512 BF16 or AMX")));
}

TEST(Bfloat16, IsNeverUsedUnasked) {
  const ScopedVariable always("LAMINA_STAGED", "always");
  TestModel m;
  m.output(m.node("MatMul", {m.input({64, 64}), m.constant({64, 64})}));
  EXPECT_THAT(kernels_of(m), testing::ElementsAre("matmul_split"));
}

}  // namespace
}  // namespace lamina::test
