#include "backends/int16/lowering/scaling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/int16/edges.h"
#include "backends/int16/lowering/normal_form.h"

namespace lamina::int16 {
namespace {

ValueId state_input_of(const Node& node, const Graph& graph) {
  const auto found =
      std::ranges::find(graph.inputs, node.attributes.get<std::string>(kStateAttribute),
                        [&](ValueId id) { return graph.name(id); });
  return found == graph.inputs.end() ? kNoValue : *found;
}

}  // namespace

double scale_for_range(double range, double headroom) {
  // The product of two scales has to stay a number.
  constexpr double kMostBits = 100;
  return range > 0 ? std::exp2(std::clamp(std::floor(std::log2(32768 / (headroom * range))),
                                          -kMostBits, kMostBits))
                   : kDefaultScale;
}

ScaleClasses::ScaleClasses(const Rewriter& rewriter, FunctionRef<bool(const Part&)> joins)
    : leaders_(rewriter.graph().values.size()) {
  std::iota(leaders_.begin(), leaders_.end(), 0);
  const auto find = [&](ValueId id) {
    while (leaders_[id] != id) {
      id = leaders_[id] = leaders_[leaders_[id]];
    }
    return id;
  };
  const auto join = [&](ValueId a, ValueId b) {
    if (a != kNoValue && b != kNoValue) {
      leaders_[find(a)] = find(b);
    }
  };
  // Of each value, or of any that it is a view of.
  std::vector<int> readers(leaders_.size());
  std::vector<ValueId> sources = leaders_;
  for (const Node& node : rewriter.old_nodes()) {
    std::ranges::for_each(node.reads(), [&](ValueId id) { ++readers[id]; });
  }
  for (const Node& node : rewriter.old_nodes()) {
    const Role role = role_of(node, rewriter);
    if (role == Role::view || role == Role::raw_port) {
      for (const ValueId id : node.writes()) {
        join(id, node.inputs[0]);
        sources[id] = sources[node.inputs[0]];
        readers[id] = node.writes().size() > 1 ? 2 : std::max(readers[id], readers[node.inputs[0]]);
      }
    } else if (role == Role::concat) {
      for (const ValueId id : node.inputs) {
        if (rewriter.constant(id) || joins({id, node.outputs[0], sources[id], readers[id] > 1})) {
          join(id, node.outputs[0]);
        }
      }
    }
    if (node.attributes.has(kStateAttribute)) {
      join(node.outputs[0], state_input_of(node, rewriter.graph()));
    }
  }
  for (ValueId id = 0; id < std::ssize(leaders_); ++id) {
    leaders_[id] = find(id);
  }
}

Scaling::Scaling(const Rewriter& rewriter, const Settings& settings)
    : graph_(rewriter.graph()), settings_(settings), scales_(scales_of_classes(rewriter)) {
  // Two bits are not worth the step that would give a Concat a copy.
  const ScaleClasses wider(rewriter, [&](const ScaleClasses::Part& part) {
    return scale(part.id) <= 4 * scale(part.concat) && scale(part.concat) <= 4 * scale(part.id);
  });
  for (ValueId id = 0; id < std::ssize(scales_); ++id) {
    scales_[wider.leader(id)] = std::min(scales_[wider.leader(id)], scales_[id]);
  }
  for (ValueId id = 0; id < std::ssize(scales_); ++id) {
    scales_[id] = scales_[wider.leader(id)];
  }
}

std::vector<double> Scaling::scales_of_classes(const Rewriter& rewriter) const {
  struct Class {
    double given = HUGE_VAL;
    std::optional<double> range;
    double largest_constant = 0;
  };
  const ScaleClasses classes(rewriter, [&](const ScaleClasses::Part& part) {
    return !range(part.concat) ||
           !(part.has_other_readers || given_scale(graph_.name(part.source)));
  });
  std::vector<Class> known(graph_.values.size());
  for (const ValueId id : graph_.inputs) {
    double& least = known[classes.leader(id)].given;
    least = std::min(least, given_scale(graph_.name(id)).value_or(least));
  }
  for (ValueId id = 0; id < std::ssize(known); ++id) {
    std::optional<double>& most = known[classes.leader(id)].range;
    most = std::max(most, range(id));
  }
  for (const Node& node : rewriter.old_nodes()) {
    for (const ValueId id : node.inputs) {
      const Tensor constant = rewriter.constant(id);
      if (node.type == "Concat" && constant.dtype() == DType::float32) {
        double& most = known[classes.leader(id)].largest_constant;
        std::for_each_n(constant.data<float>(), constant.size(),
                        [&](double value) { most = std::max(most, std::abs(value)); });
      }
    }
  }
  std::vector<double> scales(known.size());
  for (ValueId id = 0; id < std::ssize(known); ++id) {
    const auto& [given, most, constant] = known[classes.leader(id)];
    const double fitting =
        scale_for_range(std::max(most.value_or(0), constant), settings_.headroom);
    scales[id] = given < HUGE_VAL ? given : most ? fitting : std::min(fitting, kDefaultScale);
  }
  return scales;
}

std::optional<double> Scaling::given_scale(std::string_view name) const {
  const auto found = settings_.input_scales.find(name);
  return found == settings_.input_scales.end() ? std::nullopt : std::optional(found->second);
}

std::optional<double> Scaling::range(ValueId id) const {
  const auto found = settings_.ranges.find(graph_.name(id));
  return found == settings_.ranges.end() ? std::nullopt : std::optional(found->second);
}

double Scaling::input_scale(ValueId id) const {
  return given_scale(graph_.name(id)).value_or(scale(id));
}

double Scaling::state_scale(const Node& node) const {
  return given_scale(node.attributes.get<std::string>(kStateAttribute))
      .value_or(scale(node.outputs[0]));
}

double Scaling::sum_scale_limit(ValueId id, double bound) const {
  // Twice the headroom is the most that a tensor of 16 bits has.
  const std::optional<double> seen = range(id);
  const double room = seen > 0 ? 2 * settings_.headroom * *seen : 32768 / kDefaultScale;
  return 0x1p31 / std::min(room, bound);
}

}  // namespace lamina::int16
