// Runs the table of cases on every backend and instruction set, against the reference.

#include "backends/cases.h"

#include "base/os.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const std::vector<Case>& table :
       {convolution_cases(), operator_cases(), graph_cases(), image_cases(), quantized_cases(),
        recurrent_cases(), transformer_cases(), typed_cases(), deformable_cases()}) {
    cases.insert(cases.end(), table.begin(), table.end());
  }
  return cases;
}

namespace {

/// Enough for each case to reach its kernel.
constexpr int kUsualDraws = 40;

/// `LAMINA_TEST_DRAWS` takes a larger sample, or a smaller one.
int draws() {
  const std::string text = os::environment("LAMINA_TEST_DRAWS");
  return text.empty() ? kUsualDraws : std::stoi(text);
}

bool uses_float_winograd(const TestModel& model, const Options& options) {
  return std::ranges::any_of(kernels_of(model, options), [](const std::string& kernel) {
    return kernel.starts_with("conv_winograd");
  });
}

class Cases : public testing::TestWithParam<std::tuple<TestTarget, Case>> {};

TEST_P(Cases, MatchTheReference) {
  const auto& [target, entry] = GetParam();
  const ScopedVariable isa("LAMINA_ISA", target.isa);
  Names kernels;
  for (int seed = 0; seed * entry.rarity < draws(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    TestModel model(seed);
    entry.draw(model);
    const Options options{.backend = target.backend,
                          .threads = 1 + seed % 3,
                          .fuse = seed % 7 != 6,
                          .fallback = false};
    if (entry.rounds_ties && !options.fuse && uses_float_winograd(model, options)) {
      // Its last bits decide a tie, so each step is held to the reference on its own inputs.
      ASSERT_TRUE(verifies_each_step(model.load(options), model.feeds()));
    } else {
      ASSERT_TRUE(matches_reference(model, options));
    }
    if (std::ranges::count(kernels, entry.cpu_kernel) == 0) {
      kernels = kernels_of(model, options);
    }
  }
  if (target.backend == "cpu" && draws() >= kUsualDraws) {
    EXPECT_THAT(kernels, testing::Contains(entry.cpu_kernel));
  }
}

std::string target_and_case(const testing::TestParamInfo<Cases::ParamType>& test) {
  return std::get<0>(test.param).name() + "_" + std::get<1>(test.param).name;
}

INSTANTIATE_TEST_SUITE_P(All, Cases,
                         testing::Combine(testing::ValuesIn(all_targets()),
                                          testing::ValuesIn(all_cases())),
                         target_and_case);
INSTANTIATE_TEST_SUITE_P(AvxVnni, Cases,
                         testing::Combine(testing::ValuesIn(avx_vnni_targets()),
                                          testing::ValuesIn(quantized_cases())),
                         target_and_case);

}  // namespace
}  // namespace lamina::test
