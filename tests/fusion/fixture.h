// What the tests of fusion share.
#pragma once

#include "base/os.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {

/// Runs on every backend and instruction set.
class OnEachTarget : public testing::TestWithParam<TestTarget> {
 protected:
  static Options options(bool fuse = true) {
    Options chosen = GetParam().options();
    chosen.threads = 1;
    chosen.fuse = fuse;
    return chosen;
  }

  /// So that a sample can differ from one target to the next.
  static int target_number() { return number_of(GetParam()); }

 private:
  ScopedVariable isa_{"LAMINA_ISA", GetParam().isa};
};

inline std::string target_name(const testing::TestParamInfo<TestTarget>& test) {
  return test.param.name();
}

/// The operators of each step, but for the copies between layouts and between memories.
inline std::vector<Names> operators_by_step(const Session& session, const Feeds& feeds) {
  std::vector<Names> groups;
  for (StepSummary& step : steps_of(session, feeds)) {
    if (!step.ops.empty() || (step.kernel != "copy" && !step.kernel.ends_with("load"))) {
      groups.push_back(std::move(step.ops));
    }
  }
  return groups;
}

}  // namespace lamina::test
