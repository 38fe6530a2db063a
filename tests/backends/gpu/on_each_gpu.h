// What the tests of the GPU backends share.
#pragma once

#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {

/// Its options forbid fallback.
class OnEachGpu : public testing::TestWithParam<TestTarget> {
 public:
  static std::string name_of(const testing::TestParamInfo<TestTarget>& test) {
    return test.param.name();
  }

 protected:
  static Options options() { return GetParam().options(); }
};

/// Ten runs of a session give the same bits.
constexpr int kRepeats = 10;

/// Oclgrind interprets a kernel, at about a million operations a second.
inline bool is_under_oclgrind() {
  return !os::environment("OCLGRIND_DATA_RACES").empty();
}

/// Under Oclgrind, from a single run.
inline testing::AssertionResult is_right_each_time(const TestModel& model, const Options& options) {
  const Session session = model.load(options);
  return is_under_oclgrind() ? verifies_each_step(session, model.feeds())
                             : matches_reference(model, session, model.feeds(), kRepeats);
}

}  // namespace lamina::test
