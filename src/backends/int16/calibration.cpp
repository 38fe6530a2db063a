#include "backends/int16/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/int16/lowering/normal_form.h"
#include "backends/int16/lowering/scaling.h"
#include "base/error.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "runtime/plan_builder.h"

namespace lamina::int16 {
namespace {

/// Hands its input on.
class Gauge final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return {{inputs[0].dtype, inputs[0].shape}};
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    copy_elements(inputs[0].value, 0, outputs[0].value, 0, inputs[0].size());
  }

  /// The inputs whose scale the value shares.
  std::vector<std::string> peers;
};

void add_watches(Graph& graph, const PassContext& context) {
  Rewriter rewriter(graph, context.facts);
  const ScaleClasses classes(
      rewriter, [](const ScaleClasses::Part& part) { return !part.has_other_readers; });
  std::vector<ValueId> watched(graph.values.size());
  std::iota(watched.begin(), watched.end(), 0);
  const auto watch = [&](ValueId id) {
    if (rewriter.dtype(id) != DType::float32) {
      return;
    }
    Gauge op;
    for (const ValueId input : graph.inputs) {
      if (classes.leader(input) == classes.leader(id)) {
        op.peers.push_back(graph.name(input));
      }
    }
    watched[id] = rewriter.add_value(graph.name(id));
    rewriter.add(
        {graph.name(id), "Gauge", {}, {id}, {watched[id]}, std::make_shared<const Gauge>(op)});
  };
  const auto redirect = [&](ValueId& id) { id = id == kNoValue ? id : watched[id]; };
  std::ranges::for_each(graph.inputs, watch);
  for (Node node : rewriter.old_nodes()) {
    std::ranges::for_each(node.inputs, redirect);
    rewriter.add(node);
    std::ranges::for_each(node.writes(), watch);
  }
  std::ranges::for_each(graph.outputs, redirect);
}

}  // namespace

Calibrator::Findings Calibrator::findings() const {
  const std::lock_guard lock(mutex_);
  return findings_;
}

bool Calibrator::supports(const Graph& /*graph*/, const Node& node, const Facts& /*facts*/) const {
  return operator_as<Gauge>(node) != nullptr;
}

std::vector<Pass> Calibrator::passes(bool /*fuse*/) const {
  return {{"normalize", [](Graph& graph,
                           const PassContext& context) { normalize(graph, context.facts, false); }},
          {"add_watches", add_watches}};
}

void Calibrator::compile(std::span<const Node* const> partition, PlanBuilder& builder) const {
  for (const Node* node : partition) {
    StepBuilder step(builder, name(), *node);
    const Placement placement = builder.dense(node->inputs[0]);
    const Address address = step.read(node->inputs[0], placement);
    step.write(node->outputs[0], builder.place(node->outputs[0], placement));
    const bool is_input = builder.buffer(address).role == Buffer::Role::input;
    step.finish(
        "watch", [=, this, size = builder.fact(node->inputs[0]).size()](const Frame& frame) {
          float most = 0;
          for (const float value : std::span(frame.at<const float>(address), size)) {
            if (is_input && std::isnan(value)) {
              fail<InvalidInput>("\"{}\" holds NaN, which says nothing of its range", node->name);
            }
            most = std::isfinite(value) ? std::max(most, std::abs(value)) : most;
          }
          const auto raise = [most](double& known) { known = std::max<double>(known, most); };
          const std::lock_guard lock(mutex_);
          raise(findings_.ranges[node->name]);
          for (const std::string& input : operator_as<Gauge>(*node)->peers) {
            raise(findings_.input_ranges[input]);
          }
        });
  }
}

Kernel Calibrator::copy(const TensorType& type, const Placement& from, const Placement& to) const {
  return make_reference_backend()->copy(type, from, to);
}

}  // namespace lamina::int16
