// Comparing a backend with the reference, and looking at its steps.
#pragma once

#include <gmock/gmock.h>

#include "support/test_model.h"

namespace lamina::test {

/// What one step may be off by in float32, as a relative L2 error.
constexpr double kTolerance = 1e-4;

/// Values that are not finite must match exactly.
testing::AssertionResult is_close(const Tensor& got, const Tensor& want,
                                  double tolerance = kTolerance);

/// Runs into poisoned buffers with guards on both sides, twice, with fallback forbidden. In f16,
/// each step is compared instead of the outputs, since the steps' roundings add up.
testing::AssertionResult matches_reference(const TestModel& model, Options options = {});

/// The same, for a session that is already loaded and other feeds. All repeats give the same bits.
testing::AssertionResult matches_reference(const TestModel& model, const Session& session,
                                           const Feeds& feeds, int repeats = 1);

testing::AssertionResult verifies_each_step(const Session& session, const Feeds& feeds);

struct StepSummary {
  std::string kernel;
  std::string backend;
  Names ops;
};

std::vector<StepSummary> steps_of(const Session& session, const Feeds& feeds);

/// The operators of each step that has any, such as "Conv+Relu".
Names fused_groups(const TestModel& model, const Options& options = {});

Names kernels_of(const TestModel& model, const Options& options = {});

/// Sets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::string old_value_;
};

}  // namespace lamina::test
