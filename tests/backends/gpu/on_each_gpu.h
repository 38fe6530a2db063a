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

}  // namespace lamina::test
