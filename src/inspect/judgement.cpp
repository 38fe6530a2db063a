#include "inspect/judgement.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>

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
/// From here on float32 has not every whole number, so being one is no sign of being exact.
constexpr double kLeastInexactWhole = 1 << 24;

/// The values that the nodes start from: the step's inputs and weights.
std::set<ValueId> sources_of(const Derivation& derivation, const Graph& graph) {
  std::set<ValueId> sources;
  for (const auto& [id, fact] : derivation.facts) {
    sources.insert(id);
  }
  for (const int index : derivation.nodes) {
    std::ranges::for_each(graph.nodes[index].writes(), [&](ValueId id) { sources.erase(id); });
  }
  return sources;
}

/// The loosest of the types that the nodes compute in. How a weight is stored does not count.
double tolerance_for(const Derivation& derivation, const Graph& graph, const Results& results) {
  std::set<ValueId> counted = sources_of(derivation, graph);
  std::erase_if(counted, [&](ValueId id) { return static_cast<bool>(graph.constant(id)); });
  for (const int index : derivation.nodes) {
    const Node& node = graph.nodes[index];
    if (std::ranges::any_of(node.inputs, [&](ValueId id) { return counted.contains(id); })) {
      std::ranges::for_each(node.writes(), [&](ValueId id) { counted.insert(id); });
    }
  }
  counted.insert(results.ids.begin(), results.ids.end());
  double tolerance = tolerance_of(DType::float32);
  for (const ValueId id : counted) {
    tolerance = std::max(tolerance, tolerance_of(derivation.facts.at(id).value.dtype()));
  }
  return tolerance;
}

double floor_for(const Derivation& derivation, const Graph& graph) {
  double largest = 0;
  for (const ValueId id : sources_of(derivation, graph)) {
    const Tensor& value = derivation.facts.at(id).value;
    if (!graph.constant(id) && is_floating(value.dtype())) {
      largest = std::max(largest, root_mean_square(value));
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

/// Whether that input holds the terms of the node's sums, which round even if the terms are whole.
/// A node that also gives integers may rank them instead, and must break ties as the file says.
bool is_summed(const Node& node, size_t input, const Derivation& derivation) {
  return input == 0 && rounds_inside(node, derivation) &&
         std::ranges::all_of(
             node.writes(), [&](ValueId id) { return is_floating(derivation.facts.at(id).dtype); });
}

/// Other whole numbers are spared: they are exact, and may be exponents or positions.
Tensor with_noise(const Tensor& tensor, double noise, bool are_terms, std::mt19937& random) {
  std::vector<double> values = to_doubles(tensor);
  for (double& value : values) {
    const double factor = random() % 2 == 0 ? 1 + noise : 1 - noise;
    const bool is_exact = value == std::trunc(value) && std::abs(value) < kLeastInexactWhole;
    value *= is_exact && !are_terms ? 1 : factor;
  }
  Tensor result(tensor.dtype(), tensor.shape());
  store(values, result);
  return result;
}

double allowed_for(const Tensor& tensor, double tolerance) {
  return is_floating(tensor.dtype()) || tensor.dtype() == DType::sequence ? tolerance : 0;
}

/// How the nodes of a file of 16 bits are run again. A backend may keep float32 between them.
enum class Width : std::uint8_t { as_in_file, float32 };

Tensor in_width(const Tensor& tensor, Width width) {
  return width == Width::float32 && is_half(tensor.dtype()) ? converted(tensor, DType::float32)
                                                            : tensor;
}

bool lies_in_range(Oracle& oracle, const Results& results, const Judgement& judgement,
                   Width width) {
  const double noise = judgement.tolerance * kNoisePerTolerance;
  const auto widen = [&](const Node& /*node*/, size_t /*input*/, const Tensor& tensor,
                         bool /*is_computed*/) { return in_width(tensor, width); };
  const Derivation derivation = width == Width::float32
                                    ? oracle.replay(oracle.unrounded(judgement.derivation), widen)
                                    : judgement.derivation;
  std::vector<Envelope> envelopes;
  envelopes.reserve(results.ids.size());
  for (const ValueId id : results.ids) {
    envelopes.emplace_back(derivation.facts.at(id).value);
  }
  for (int draw = 0; draw < kNoiseDraws; ++draw) {
    for (const double sign : {1, -1}) {
      std::mt19937 random(draw);
      const auto disturb = [&](const Node& node, size_t input, const Tensor& tensor,
                               bool is_computed) {
        return is_floating(tensor.dtype()) && (is_computed || rounds_inside(node, derivation))
                   ? with_noise(in_width(tensor, width), sign * noise,
                                is_summed(node, input, derivation), random)
                   : in_width(tensor, width);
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

/// A quiet signal has few steps, and no step is to blame for that.
bool is_within_resolution(const Results& results, const Judgement& judgement) {
  const auto are_near = [&](double a, double b) {
    return std::abs(a - b) <= 1.5 * results.resolution;
  };
  for (size_t index = 0; index < results.ids.size(); ++index) {
    const Tensor& want = judgement.derivation.facts.at(results.ids[index]).value;
    if (!std::ranges::equal(to_doubles(results.tensors[index]), to_doubles(want), are_near)) {
      return false;
    }
  }
  return true;
}

bool is_due_to_rounding(Oracle& oracle, const Results& results, const Judgement& judgement) {
  if (results.resolution > 0 && is_within_resolution(results, judgement)) {
    return true;
  }
  if (judgement.tolerance * kNoisePerTolerance < std::numeric_limits<float>::epsilon() ||
      std::ranges::any_of(results.tensors, is_container, &Tensor::dtype)) {
    return false;
  }
  const auto is_excused = [&](Width width) {
    try {
      return lies_in_range(oracle, results, judgement, width);
    } catch (const Error&) {
      return false;  // A node refused the other numbers, which excuses nothing.
    }
  };
  const bool has_halves = std::ranges::any_of(
      judgement.derivation.facts, [](const auto& entry) { return is_half(entry.second.dtype); });
  return (has_halves && is_excused(Width::float32)) || is_excused(Width::as_in_file);
}

/// A kernel that works in tiles spreads NaN further than the file's nodes do. The cause to look
/// for then lies before the step.
std::string note_non_finite_source(const Derivation& derivation, const Graph& graph) {
  for (const ValueId id : sources_of(derivation, graph)) {
    if (has_non_finite(derivation.facts.at(id).value)) {
      return fmt::format("; the step read NaN or infinity in \"{}\"", graph.name(id));
    }
  }
  return {};
}

}  // namespace

Judgement judge(Oracle& oracle, const Results& results, std::optional<double> tolerance,
                DType precision) {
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
  judgement.tolerance = tolerance.value_or(std::max(
      tolerance_of(precision), tolerance_for(judgement.derivation, oracle.graph(), results)));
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
  judgement.is_sensitive = !judgement.is_ok && is_due_to_rounding(oracle, results, judgement);
  if (judgement.is_sensitive) {
    judgement.is_ok = true;
    judgement.reason.clear();
  } else if (judgement.error >= kMismatch) {
    judgement.reason += note_non_finite_source(judgement.derivation, oracle.graph());
  }
  return judgement;
}

}  // namespace lamina
