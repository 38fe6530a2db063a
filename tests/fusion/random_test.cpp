// Random graphs, each fed several sizes in one session, give what the reference gives.

#include <nlohmann/json.hpp>

#include "fusion/fixture.h"
#include "fusion/sketch.h"

namespace lamina::test {
namespace {

unsigned setting(const char* name, unsigned otherwise) {
  const std::string text = os::environment(name);
  return text.empty() ? otherwise : std::stoul(text);
}

/// Whether each node that a run has to compute is in one step, and without fusion alone there.
testing::AssertionResult accounts_for(const std::vector<StepSummary>& steps, Names computed,
                                      bool fuse) {
  Names listed;
  for (const StepSummary& step : steps) {
    if (!fuse && step.ops.size() > 1) {
      return testing::AssertionFailure() << testing::PrintToString(step.ops) << " are one step";
    }
    listed.insert(listed.end(), step.ops.begin(), step.ops.end());
  }
  std::ranges::sort(listed);
  std::ranges::sort(computed);
  return listed == computed ? testing::AssertionSuccess()
                            : testing::AssertionFailure()
                                  << "the steps compute " << testing::PrintToString(listed)
                                  << ", not " << testing::PrintToString(computed);
}

/// Whether each step gives the file's own numbers under the file's names, as `verify` relies on.
testing::AssertionResult verifies(const Session& session, const Feeds& feeds) {
  const std::string report = session.verify(feeds);
  return nlohmann::json::parse(report).at("ok") ? testing::AssertionSuccess()
                                                : testing::AssertionFailure() << report;
}

/// The seeds are dealt to the targets, and each target's to this many tests, which shards share.
constexpr unsigned kParts = 4;

class RandomGraphs : public OnEachTarget {
 protected:
  testing::AssertionResult check(const Sketch::Result& graph, unsigned seed) {
    Options chosen = options(seed % 11 != 10);
    chosen.threads = static_cast<int>(1 + seed % 3);
    const Session session = graph.model.load(chosen);
    for (int run = 0; run < Sketch::kRuns; ++run) {
      testing::AssertionResult result = matches_reference(graph.model, session, graph.feeds[run]);
      if (result && run == static_cast<int>(seed / 3 % Sketch::kRuns)) {
        const std::vector<StepSummary> steps = steps_of(session, graph.feeds[run]);
        result = accounts_for(steps, graph.computed[run], chosen.fuse);
        for (const StepSummary& step : steps) {
          fused_steps_ += step.ops.size() > 1 ? 1 : 0;
        }
      }
      if (result && run == 1 && seed % 4 == 0) {
        result = verifies(session, graph.feeds[run]);
      }
      if (!result) {
        return result << " in run " << run;
      }
    }
    return testing::AssertionSuccess();
  }

  /// `LAMINA_TEST_GRAPHS` counts the graphs of all targets. `LAMINA_TEST_SEED` is the first seed.
  void check_part(unsigned part) {
    const unsigned first = setting("LAMINA_TEST_SEED", 0);
    const bool is_gpu = GetParam().is_gpu();
    const unsigned usual = !is_gpu ? 600 : takes_whole_gpu_grids() ? 240 : 12;
    const unsigned end = first + setting("LAMINA_TEST_GRAPHS", usual);
    const std::vector<TestTarget> all = is_gpu ? gpu_targets({"f32"}) : all_targets();
    const size_t targets = all.size();
    const size_t own = std::ranges::find(all, GetParam().name(), &TestTarget::name) - all.begin();
    int graphs = 0;
    int failures = 0;
    for (unsigned seed = first; seed < end && failures < 5; ++seed) {
      // A hash, since the seed's remainders choose the options and the large graphs.
      const unsigned hand = (seed * 2654435761U >> 16) % (targets * kParts);
      if (hand != own * kParts + part) {
        continue;
      }
      Sketch sketch = draw_graph(seed);
      const Sketch::Result graph = sketch.finish();
      testing::AssertionResult result = testing::AssertionFailure();
      try {
        result = check(graph, seed);
      } catch (const Error& error) {
        result << error.what();
      }
      EXPECT_TRUE(result) << "LAMINA_TEST_SEED=" << seed << " LAMINA_TEST_GRAPHS=1\n"
                          << sketch.listing();
      failures += result ? 0 : 1;
      ++graphs;
    }
    if (graphs >= 20) {
      EXPECT_GT(fused_steps_, graphs) << "the graphs give fusion too little to do";
    }
  }

 private:
  int fused_steps_ = 0;
};

TEST_P(RandomGraphs, MatchTheReference1) {
  check_part(0);
}

TEST_P(RandomGraphs, MatchTheReference2) {
  check_part(1);
}

TEST_P(RandomGraphs, MatchTheReference3) {
  check_part(2);
}

TEST_P(RandomGraphs, MatchTheReference4) {
  check_part(3);
}

INSTANTIATE_TEST_SUITE_P(Fusion, RandomGraphs, testing::ValuesIn(all_targets()), target_name);
INSTANTIATE_TEST_SUITE_P(Gpu, RandomGraphs, testing::ValuesIn(gpu_targets({"f32"})), target_name);

}  // namespace
}  // namespace lamina::test
