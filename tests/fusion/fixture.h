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
    return {.backend = GetParam().backend, .threads = 1, .fuse = fuse, .fallback = false};
  }

  /// Its place in `all_targets`, so that a sample can differ from one target to the next.
  static int target_number() {
    const std::vector<TestTarget> targets = all_targets();
    return static_cast<int>(std::ranges::find(targets, GetParam().name(), &TestTarget::name) -
                            targets.begin());
  }

 private:
  ScopedVariable isa_{"LAMINA_ISA", GetParam().isa};
};

inline std::string target_name(const testing::TestParamInfo<TestTarget>& test) {
  return test.param.name();
}

/// The operators of each step, but for the copies between layouts.
inline std::vector<Names> operators_by_step(const Session& session, const Feeds& feeds) {
  std::vector<Names> groups;
  for (StepSummary& step : steps_of(session, feeds)) {
    if (!step.ops.empty() || step.kernel != "copy") {
      groups.push_back(std::move(step.ops));
    }
  }
  return groups;
}

}  // namespace lamina::test
