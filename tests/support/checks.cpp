#include "support/checks.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/elements.h"
#include "base/os.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionSuccess;

/// All ones, which as a float is NaN, with a margin before and after.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(const Tensor& like)
      : bytes_(like.bytes() + 2 * kMargin, '\xFF'), dtype_(like.dtype()), shape_(like.shape()) {}

  Tensor tensor() const { return borrow(dtype_, shape_, bytes_.data() + kMargin); }

  bool margins_are_intact() const {
    return bytes_.find_first_not_of('\xFF') >= kMargin &&
           bytes_.find_first_not_of('\xFF', bytes_.size() - kMargin) == std::string::npos;
  }

 private:
  // An odd multiple of eight, so that the buffer is not aligned for any vector.
  static constexpr size_t kMargin = 136;

  std::string bytes_;
  DType dtype_;
  Shape shape_;
};

}  // namespace

testing::AssertionResult verifies_each_step(const Session& session, const Feeds& feeds) {
  const nlohmann::json report = nlohmann::json::parse(session.verify(feeds));
  for (const char* list : {"steps", "outputs"}) {
    for (const nlohmann::json& entry : report.at(list)) {
      if (entry.at("ok") != true) {
        return AssertionFailure() << entry.dump();
      }
    }
  }
  return AssertionSuccess();
}

testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape()) {
    return AssertionFailure() << name_of(got.dtype()) << to_string(got.shape()) << " is not "
                              << name_of(want.dtype()) << to_string(want.shape());
  }
  const std::vector<double> ours = to_doubles(got);
  const std::vector<double> theirs = to_doubles(want);
  double error = 0;
  double norm = 0;
  for (size_t index = 0; index < ours.size(); ++index) {
    const double a = ours[index];
    const double b = theirs[index];
    if (is_floating(want.dtype()) && std::isfinite(a) && std::isfinite(b)) {
      error += (a - b) * (a - b);
      norm += b * b;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return AssertionFailure() << "element " << index << " of " << to_string(got.shape()) << " is "
                                << a << ", not " << b;
    }
  }
  // The floor is for a result of a few values that happen to cancel, from inputs of about one.
  const double relative = std::sqrt(error / std::max(norm, 1e-2));
  if (relative > tolerance) {
    return AssertionFailure() << "the relative error of " << to_string(got.shape()) << " is "
                              << relative;
  }
  return AssertionSuccess();
}

testing::AssertionResult matches_reference(const TestModel& model, const Session& session,
                                           const Feeds& feeds, int repeats) {
  const Named<Tensor> wanted = model.load({.backend = "reference"}).run(feeds);
  Named<Shape> shapes;
  for (const auto& [name, feed] : feeds) {
    shapes.add(name, feed.shape());
  }
  Runner runner = session.prepare(shapes);
  const Named<Tensor> again = session.run(feeds);
  std::vector<GuardedBuffer> buffers;
  buffers.reserve(wanted.size());
  Named<TensorView> out;
  for (const auto& [name, want] : wanted) {
    out.add(name, buffers.emplace_back(want).tensor());
  }
  runner.run(feeds, out);
  for (int repeat = 1; repeat < repeats; ++repeat) {
    for (const auto& [name, tensor] : session.run(feeds)) {
      if (std::memcmp(tensor.data(), again.at(name).data(), tensor.bytes()) != 0) {
        return AssertionFailure() << "repeat " << repeat << " gave other bits in " << name;
      }
    }
  }
  const bool is_in_halves = nlohmann::json::parse(session.explain(feeds)).at("precision") != "f32";
  if (is_in_halves) {
    if (testing::AssertionResult result = verifies_each_step(session, feeds); !result) {
      return result;
    }
  }
  for (size_t index = 0; index < wanted.size(); ++index) {
    const Tensor got = buffers[index].tensor();
    testing::AssertionResult result =
        is_in_halves ? AssertionSuccess() : is_close(got, wanted[index]);
    if (result && !buffers[index].margins_are_intact()) {
      result = AssertionFailure() << "a kernel wrote outside the output";
    }
    if (result && std::memcmp(got.data(), again[index].data(), got.bytes()) != 0) {
      result = AssertionFailure() << "two runs gave different bits";
    }
    if (!result) {
      result << " in output " << index << " of";
      for (const StepSummary& step : steps_of(session, feeds)) {
        result << fmt::format(" {}({})", step.kernel, fmt::join(step.ops, "+"));
      }
      return result;
    }
  }
  return AssertionSuccess();
}

testing::AssertionResult matches_reference(const TestModel& model, Options options) {
  options.fallback = false;
  return matches_reference(model, model.load(options), model.feeds());
}

std::vector<StepSummary> steps_of(const Session& session, const Feeds& feeds) {
  const nlohmann::json report = nlohmann::json::parse(session.explain(feeds));
  std::vector<StepSummary> steps;
  for (const nlohmann::json& step : report.at("steps")) {
    steps.push_back({step.at("kernel"), step.at("backend"), step.at("ops")});
  }
  return steps;
}

Names fused_groups(const TestModel& model, const Options& options) {
  Names groups;
  for (const StepSummary& step : steps_of(model.load(options), model.feeds())) {
    if (!step.ops.empty()) {
      groups.push_back(fmt::to_string(fmt::join(step.ops, "+")));
    }
  }
  return groups;
}

Names kernels_of(const TestModel& model, const Options& options) {
  Names kernels;
  for (const StepSummary& step : steps_of(model.load(options), model.feeds())) {
    kernels.push_back(step.kernel);
  }
  return kernels;
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value)
    : name_(name), old_value_(os::environment(name)) {
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  setenv(name_, old_value_.c_str(), 1);
}

}  // namespace lamina::test
