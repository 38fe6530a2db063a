#include "inspect/judgement.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/elements.h"
#include "inspect/difference.h"
#include "lamina/error.h"
#include "ops/elementwise.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// A result that is this much smaller than the step's inputs, or than one, is mere residue.
constexpr double kResidue = 1e-3;
constexpr double kNoisePerTolerance = 0.1;
/// Each draw of noise is used with both signs.
constexpr int kNoiseDraws = 4;

/// The loosest of the types that the nodes compute in.
double tolerance_for(const Derivation& derivation) {
  double tolerance = tolerance_of(DType::float32);
  for (const auto& [id, fact] : derivation.facts) {
    tolerance = std::max(tolerance, tolerance_of(fact.value.dtype()));
  }
  return tolerance;
}

double floor_for(const Derivation& derivation, const Graph& graph) {
  std::vector<bool> is_computed(graph.values.size());
  for (const int index : derivation.nodes) {
    std::ranges::for_each(graph.nodes[index].writes(), [&](ValueId id) { is_computed[id] = true; });
  }
  double largest = 0;
  for (const auto& [id, fact] : derivation.facts) {
    if (!is_computed[id] && !graph.constant(id) && is_floating(fact.value.dtype())) {
      largest = std::max(largest, root_mean_square(fact.value));
    }
  }
  return kResidue * std::min(largest, 1.0);
}

/// Whether the node's own roundings can add up, as in a sum. An elementwise node rounds once.
bool rounds_inside(const Node& node, const Derivation& derivation) {
  Facts facts;
  const auto list = [&](std::vector<ValueId> ids) {
    for (ValueId& id : ids) {
      const auto found = derivation.facts.find(id);
      id = found == derivation.facts.end() ? kNoValue : static_cast<ValueId>(facts.size());
      facts.push_back(id == kNoValue ? Fact() : found->second);
    }
    return ids;
  };
  const std::vector<ValueId> inputs = list(node.inputs);
  const std::vector<ValueId> outputs = list(node.outputs);
  return operator_as<ElementwiseOperator>(node) == nullptr &&
         node.op->flops(ArgumentList(facts, inputs), ArgumentList(facts, outputs)) > 0;
}

/// Whole numbers are spared: they are exact, and may be exponents or positions.
Tensor with_noise(const Tensor& tensor, double noise, std::mt19937& random) {
  std::vector<double> values = to_doubles(tensor);
  for (double& value : values) {
    const double factor = random() % 2 == 0 ? 1 + noise : 1 - noise;
    value *= value == std::trunc(value) ? 1 : factor;
  }
  Tensor result(tensor.dtype(), tensor.shape());
  store(values, result);
  return result;
}

double allowed_for(const Tensor& tensor, double tolerance) {
  return is_floating(tensor.dtype()) || tensor.dtype() == DType::sequence ? tolerance : 0;
}

bool is_due_to_rounding(Oracle& oracle, const Results& results, const Judgement& judgement) {
  const Derivation& derivation = judgement.derivation;
  const double noise = judgement.tolerance * kNoisePerTolerance;
  if (noise < std::numeric_limits<float>::epsilon() ||
      std::ranges::any_of(results.tensors, is_container, &Tensor::dtype)) {
    return false;
  }
  std::vector<Envelope> envelopes;
  envelopes.reserve(results.ids.size());
  for (const ValueId id : results.ids) {
    envelopes.emplace_back(derivation.facts.at(id).value);
  }
  for (int draw = 0; draw < kNoiseDraws; ++draw) {
    for (const double sign : {1, -1}) {
      std::mt19937 random(draw);
      const auto disturb = [&](const Node& node, const Tensor& tensor, bool is_computed) {
        return is_floating(tensor.dtype()) && (is_computed || rounds_inside(node, derivation))
                   ? with_noise(tensor, sign * noise, random)
                   : tensor;
      };
      const Derivation other = oracle.replay(derivation, disturb);
      for (size_t index = 0; index < envelopes.size(); ++index) {
        envelopes[index].include(other.facts.at(results.ids[index]).value);
      }
    }
    // Half the tolerance, so that the noise excuses nothing in a step that does not magnify it.
    bool is_excused = true;
    for (size_t index = 0; index < envelopes.size(); ++index) {
      const Tensor& got = results.tensors[index];
      is_excused = is_excused && envelopes[index].error_of(got, judgement.floor) <=
                                     allowed_for(got, judgement.tolerance / 2);
    }
    if (is_excused) {
      return true;
    }
  }
  return false;
}

}  // namespace

Judgement judge(Oracle& oracle, const Results& results, std::optional<double> tolerance) {
  Judgement judgement;
  try {
    std::optional<Derivation> derivation = oracle.derive(results.ids);
    if (!derivation || results.ids.empty()) {
      return judgement;
    }
    judgement.derivation = std::move(*derivation);
  } catch (const Error& error) {
    return {.is_checked = true, .is_ok = false, .error = kMismatch, .reason = error.what()};
  }
  judgement.is_checked = true;
  judgement.tolerance = tolerance.value_or(tolerance_for(judgement.derivation));
  judgement.floor = floor_for(judgement.derivation, oracle.graph());
  for (size_t index = 0; index < results.ids.size(); ++index) {
    const Tensor& got = results.tensors[index];
    const Fact& want = judgement.derivation.facts.at(results.ids[index]);
    const double error = relative_error(got, want.value, judgement.floor);
    judgement.error = std::max(judgement.error, error);
    if (error > allowed_for(got, judgement.tolerance)) {
      judgement.is_ok = false;
      judgement.reason = describe_difference(want.name, got, want.value);
    }
  }
  try {
    judgement.is_sensitive = !judgement.is_ok && is_due_to_rounding(oracle, results, judgement);
  } catch (const Error&) {
    return judgement;  // A node refused the noise, which excuses nothing.
  }
  if (judgement.is_sensitive) {
    judgement.is_ok = true;
    judgement.reason.clear();
  }
  return judgement;
}

}  // namespace lamina
