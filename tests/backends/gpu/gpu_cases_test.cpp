// Runs the table of cases on every GPU backend, against the reference.

#include <cstring>
#include <nlohmann/json.hpp>

#include "backends/cases.h"
#include "backends/gpu/on_each_gpu.h"

namespace lamina::test {
namespace {

struct Refusal {
  /// Patterns for the names of cases, and for the nodes that the error lists.
  const char* cases;
  const char* nodes;
};

/// The one list of what a GPU may refuse. Such a case must still be right with fallback, and any
/// other runs wholly on the GPU.
constexpr Refusal kRefusals[] = {
    // Operators that only the CPU has.
    {"byte_.*|.*quantize.*|dynamic_layer", "Integer|QLinear|Quantize|Dequantize"},
    {"rnn|gru|lstm|.*_sequences|wide_cells", "RNN|GRU|LSTM"},
    {"StandardAttention|RotaryEmbedding", "Attention|RotaryEmbedding"},
    {"roi_align|suppression|arg_best|top_k", "RoiAlign|NonMaxSuppression|ArgM|TopK"},
    {"gather_tuples|scatter|cumulative_sum|triangle", "GatherND|Scatter|CumSum|Trilu"},
    {"einsum|spelled_reduce", "Einsum|LpNormalization"},
    {"trigonometry", "(Sin|Cos|Tan|Asin|Acos|Atan)h? "},
    // Arithmetic in types other than float32 and float16.
    {"cast|compare_and_choose|typed_.*|half_precision", "."},
};

const Refusal* refusal_for(const Case& entry) {
  const auto* found = std::ranges::find_if(kRefusals, [&](const Refusal& refusal) {
    return testing::Value(entry.name, testing::MatchesRegex(refusal.cases));
  });
  return found != std::end(kRefusals) ? found : nullptr;
}

bool is_small(const TestModel& model) {
  const auto report =
      nlohmann::json::parse(model.load({.backend = "reference"}).explain(model.feeds()));
  int64_t cost = 0;
  for (const nlohmann::json& step : report.at("steps")) {
    cost += step.at("flops").get<int64_t>() + step.at("bytes").get<int64_t>();
  }
  return cost < 100'000;
}

class GpuCases : public testing::TestWithParam<std::tuple<TestTarget, Case>> {};

TEST_P(GpuCases, MatchTheReference) {
  const auto& [target, entry] = GetParam();
  const Refusal* refusal = refusal_for(entry);
  const std::string setting = os::environment("LAMINA_TEST_DRAWS");
  const int draws = !setting.empty() ? std::stoi(setting) : takes_whole_gpu_grids() ? 6 : 1;
  // Each target has seeds of its own, so that together they draw six times as many.
  const int first = 1000 * number_of(target);
  for (int seed = first, left = draws; left > 0 && seed < first + 1000; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const int turn = seed + number_of(target) + static_cast<int>(std::strlen(entry.name));
    const ScopedVariable limits("LAMINA_GPU_LIMITS", turn % 3 == 0 ? "least" : "");
    TestModel model(seed);
    if (target.precision == "f16" || turn % 4 < 2) {
      model.copy_at_edges();
    }
    entry.draw(model);
    if (is_under_oclgrind() && !is_small(model)) {
      // Some cases are large by design; the kernels that they reach have small ones too.
      left -= seed - first >= 20 ? 1 : 0;
      continue;
    }
    --left;
    Options options = target.options();
    options.fuse = turn % 7 != 6;
    try {
      ASSERT_TRUE(is_right_each_time(model, options));
    } catch (const Unsupported& error) {
      ASSERT_NE(refusal, nullptr) << error.what();
      ASSERT_THAT(error.what(), testing::ContainsRegex(refusal->nodes));
      options.fallback = true;
      options.warn = [](std::string_view /*message*/) {};
      ASSERT_TRUE(matches_reference(model, model.load(options), model.feeds()));
    }
  }
}

/// In the usual tests, each case runs on two of the six targets.
std::vector<std::tuple<TestTarget, Case>> sampled_cases() {
  std::vector<std::tuple<TestTarget, Case>> sample;
  size_t count = 0;
  for (const Case& entry : all_cases()) {
    ++count;
    for (const TestTarget& target : gpu_targets()) {
      if (is_sampled(target, count, 3)) {
        sample.emplace_back(target, entry);
      }
    }
  }
  return sample;
}

INSTANTIATE_TEST_SUITE_P(Gpu, GpuCases, testing::ValuesIn(sampled_cases()), [](const auto& test) {
  return std::get<0>(test.param).name() + "_" + std::get<1>(test.param).name;
});

}  // namespace
}  // namespace lamina::test
