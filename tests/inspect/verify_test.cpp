// Faults are planted in a ResNet, and verify has to name the step.

#include "inspect/verify.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "api/backends.h"
#include "base/elements.h"
#include "onnx/reader.h"
#include "passes/clean_up.h"
#include "runtime/plan_builder.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

using Report = nlohmann::json;
using testing::Contains;
using testing::HasSubstr;

/// ResNet-18's layers with a quarter of its channels, as a file that keeps its normalisations.
struct ResNet {
  ResNet() {
    std::string x = m.node("Relu", {layer(m.input(Shape{1, 3, 48, 48}), 3, 16, 7, 2)});
    x = m.node("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}});
    int64_t width = 16;
    for (const int64_t wider : {16, 16, 32, 32, 64, 64, 128, 128}) {
      const int64_t stride = wider / width;
      const std::string inner = m.node("Relu", {layer(x, width, wider, 3, stride)});
      const std::string skip = stride == 1 ? x : layer(x, width, wider, 1, stride);
      x = m.node("Relu", {m.node("Add", {layer(inner, wider, wider, 3, 1), skip})});
      width = wider;
    }
    x = m.node("Flatten", {m.node("GlobalAveragePool", {x})});
    m.output(m.node("Gemm", {x, m.constant(Shape{width, 10})}));
  }

  std::string layer(const std::string& x, int64_t from, int64_t to, int64_t size, int64_t stride) {
    const float scale = 2 / std::sqrt(static_cast<float>(from * size * size));
    const std::string weight = m.constant(m.uniform({to, from, size, size}, -scale, scale));
    convolutions.push_back(
        m.node("Conv", {x, weight}, {{"strides", Shape(2, stride)}, {"pads", Shape(4, size / 2)}}));
    const auto positive = [&] { return m.constant(m.uniform({to}, 0.5F, 1.5F)); };
    return m.node("BatchNormalization", {convolutions.back(), positive(), m.constant(Shape{to}),
                                         m.constant(Shape{to}), positive()});
  }

  const std::string& middle() const { return convolutions[convolutions.size() / 2]; }

  TestModel m;
  Names convolutions;
};

/// A backend whose kernel for one node multiplies its result by a factor.
class FaultyBackend final : public Backend {
 public:
  FaultyBackend(std::shared_ptr<const Backend> sound, std::string node, float factor)
      : sound_(std::move(sound)), node_(std::move(node)), factor_(factor) {}

  std::string_view name() const override { return sound_->name(); }
  bool supports(const Graph& graph, const Node& node, const Facts& facts) const override {
    return sound_->supports(graph, node, facts);
  }
  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override {
    sound_->compile(partition, builder);
  }
  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override {
    return sound_->copy(type, from, to);
  }

  std::vector<Pass> passes(bool fuse) const override {
    std::vector<Pass> list = sound_->passes(fuse);
    list.push_back({"plant", [this](Graph& graph, const PassContext& /*context*/) {
                      Epilogue& code = std::ranges::find(graph.nodes, node_, &Node::name)->epilogue;
                      code.emit(Function::multiply, Source::instruction(code.code.size() - 1),
                                Source::immediate(factor_));
                    }});
    return list;
  }

 private:
  std::shared_ptr<const Backend> sound_;
  std::string node_;
  float factor_;
};

class Verify : public testing::TestWithParam<TestTarget> {
 protected:
  /// A session's own steps, with room to spoil something between them.
  Report verify_file(std::string_view file, const std::function<void(Graph&, Target&)>& spoil) {
    Model model = onnx::read_bytes(file);
    clean_up(model.graph, {});
    Target target = make_target({.backend = GetParam().backend, .fallback = false});
    spoil(model.graph, target);
    std::vector<Tensor> inputs;
    inputs.reserve(model.graph.inputs.size());
    for (const ValueId id : model.graph.inputs) {
      const std::string& name = model.graph.name(id);
      inputs.push_back(model.samples.empty() ? net_.m.feeds().at(name).copy()
                                             : model.samples.at(name));
    }
    return Report::parse(verify(model, Executable(model.graph, target), inputs,
                                {.reduced = [&](std::string_view bytes) { reduced_ = bytes; }}));
  }

  auto multiply_middle_by(float factor) const {
    return [this, factor](Graph& /*graph*/, Target& target) {
      target.backends[0] =
          std::make_shared<FaultyBackend>(target.backends[0], net_.middle(), factor);
    };
  }

  /// Gives the step.
  Report expect_only_the_middle_to_fail(const Report& report) const {
    EXPECT_FALSE(report["ok"]);
    const size_t failure = report["first_failure"];
    for (size_t index = 0; index < report["steps"].size(); ++index) {
      EXPECT_EQ(report["steps"][index]["ok"], index != failure) << index;
    }
    EXPECT_THAT(report["steps"][failure]["nodes"].get<Names>(), Contains(net_.middle()));
    return report["steps"][failure];
  }

  ScopedVariable isa_{"LAMINA_ISA", GetParam().isa};
  ResNet net_;
  std::string reduced_;
};

TEST_P(Verify, ChecksEveryStepOfASoundRun) {
  const Report report = verify_file(net_.m.file(), [](Graph&, Target&) {});
  EXPECT_TRUE(report["ok"]);
  EXPECT_TRUE(report["first_failure"].is_null() && report["first_non_finite"].is_null());
  EXPECT_EQ(reduced_, "");
  for (const Report& step : report["steps"]) {
    EXPECT_TRUE(step["checked"] && !step["sensitive"]) << step;
  }
  EXPECT_GT(report["outputs"][0]["accumulated_error"], 0);
}

TEST_P(Verify, NamesAKernelWhoseResultTheFileHasOnlyBehindAView) {
  TestModel& m = net_.m;
  const std::string hidden =
      m.node("Conv", {m.input(Shape{1, 4, 5, 5}), m.constant(Shape{4, 4, 1, 1})});
  m.output(m.node("Relu", {m.node("Flatten", {m.node("Transpose", {hidden})})}));
  net_.convolutions = {hidden};
  const Report step =
      expect_only_the_middle_to_fail(verify_file(m.file(), multiply_middle_by(1.001F)));
  EXPECT_EQ(step["ops"].get<Names>(), (Names{"Conv", "Relu"}));
}

TEST_P(Verify, NamesAKernelThatIsOffByAThousandthAndReducesIt) {
  const Report report = verify_file(net_.m.file(), multiply_middle_by(1.001F));
  const Report step = expect_only_the_middle_to_fail(report);
  EXPECT_NEAR(step["error"], 1e-3, 1e-5);
  const size_t failure = report["first_failure"];
  EXPECT_LT(report["steps"][failure - 1]["accumulated_error"], 1e-5);
  EXPECT_GT(report["outputs"][0]["accumulated_error"], 1e-5);

  const std::string file = reduced_;
  EXPECT_LT(file.size(), net_.m.file().size() / 10);
  const Report again =
      expect_only_the_middle_to_fail(verify_file(file, multiply_middle_by(1.001F)));
  EXPECT_EQ(again["nodes"], step["nodes"]);
  EXPECT_NEAR(again["error"], step["error"], 1e-6);
  EXPECT_TRUE(Report::parse(Session::from_bytes(file.data(), file.size()).verify({}))["ok"]);
}

TEST_P(Verify, NamesAKernelThatIsJustBeyondTheTolerance) {
  expect_only_the_middle_to_fail(verify_file(net_.m.file(), multiply_middle_by(1.00012F)));
}

TEST_P(Verify, NamesAWrongFoldOfABatchNormalization) {
  // One channel's weights miss a hundredth of their scale.
  const auto misfold = [&](Graph& graph, Target& /*target*/) {
    const Node& node = *std::ranges::find(graph.nodes, net_.middle(), &Node::name);
    const Tensor weight = graph.constant(node.inputs[1]);
    for (float& value : std::span(weight.data<float>(), weight.size() / weight.shape()[0])) {
      value *= 0.99F;
    }
  };
  const Report step = expect_only_the_middle_to_fail(verify_file(net_.m.file(), misfold));
  EXPECT_THAT(step["ops"].get<Names>(), Contains("BatchNormalization"));
  EXPECT_THAT(step["difference"].get<std::string>(), HasSubstr("[0,0,"));
  expect_only_the_middle_to_fail(verify_file(std::string(reduced_), misfold));
}

TEST_P(Verify, NamesTheKernelThatMadeANaN) {
  const Report report =
      verify_file(net_.m.file(), multiply_middle_by(std::numeric_limits<float>::quiet_NaN()));
  EXPECT_THAT(expect_only_the_middle_to_fail(report)["difference"].get<std::string>(),
              HasSubstr("is NaN"));
  EXPECT_EQ(report["first_non_finite"], report["first_failure"]);
}

INSTANTIATE_TEST_SUITE_P(All, Verify, testing::ValuesIn(all_targets()),
                         [](const auto& target) { return target.param.name(); });

}  // namespace
}  // namespace lamina::test
