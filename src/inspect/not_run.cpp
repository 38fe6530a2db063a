#include "inspect/not_run.h"

#include <algorithm>
#include <set>

#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// When a value is first known, from early to late.
enum class Moment { load, planning, run };

/// One side of an If with those around it, or the body of a loop.
using Branch = std::pair<const Graph*, std::vector<std::pair<ValueId, bool>>>;

/// What the graph, as the file has it, says of one of the file's nodes.
struct Provenance {
  bool is_needed = false;
  Moment known_at = Moment::load;
  /// Whether it is an If, or only puts values into containers or takes them out.
  bool hands_on = true;
  /// Those that it lies in, the outermost first.
  std::vector<Branch> branches;
};

Moment moment_of(const Node& node, const std::vector<Moment>& values) {
  Moment latest = node.op->is_random() ? Moment::run : Moment::load;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (const ValueId id = node.inputs[index]; id != kNoValue) {
      const bool needs_only_shape = node.op->need(index) == Need::shape;
      latest =
          std::max(latest, needs_only_shape ? std::min(values[id], Moment::planning) : values[id]);
    }
  }
  return latest;
}

void trace_provenance(const Graph& cleaned, bool is_body, std::vector<Provenance>& found) {
  const Graph& graph = *cleaned.original;
  std::vector<Moment> values(graph.values.size(), Moment::load);
  for (const ValueId id : graph.inputs) {
    values[id] = Moment::run;
  }
  for (const Node& node : graph.nodes) {
    const Moment moment = moment_of(node, values);
    for (const ValueId id : node.writes()) {
      values[id] = moment;
    }
    std::vector<Branch> branches;
    Branch branch{&graph, {}};
    if (is_body) {
      branches.push_back(branch);
    }
    for (const Condition& condition : node.conditions) {
      branch.second.emplace_back(condition.value, condition.holds);
      branches.push_back(branch);
    }
    const bool hands_on = operator_as<Merge>(node) != nullptr ||
                          operator_as<ContainerOperator>(node) != nullptr ||
                          node.type == "Identity";
    for (const int origin : node.origins) {
      Provenance& whole = found[origin];
      whole = {true, std::max(whole.known_at, moment), whole.hands_on && hands_on, branches};
    }
  }
  for (const Node& node : cleaned.nodes) {
    if (const auto* repetition = operator_as<Repetition>(node)) {
      trace_provenance(*repetition->body, true, found);
    }
  }
}

}  // namespace

Json describe_not_run(const Model& model, const Plans& plans) {
  std::vector<Provenance> nodes(model.file_nodes.size());
  trace_provenance(model.graph, false, nodes);
  std::set<int> in_steps;
  std::set<int> in_plans;
  for (const auto& plan : plans) {
    for (const auto& step : plan->steps) {
      in_steps.insert(step->origins.begin(), step->origins.end());
    }
    for (const Node& node : plan->graph->nodes) {
      in_plans.insert(node.origins.begin(), node.origins.end());
    }
  }
  // A branch was passed over if it has work for a run, and no plan has any of its nodes.
  std::set<Branch> passed_over;
  for (const Provenance& node : nodes) {
    if (node.known_at == Moment::run) {
      passed_over.insert(node.branches.begin(), node.branches.end());
    }
  }
  for (const int origin : in_plans) {
    for (const Branch& branch : nodes[origin].branches) {
      passed_over.erase(branch);
    }
  }

  const auto code_of = [&](int origin) {
    const Provenance& node = nodes[origin];
    if (!node.is_needed) {
      return model.file_nodes[origin].type == "Constant" ? "constant" : "unused";
    }
    if (std::ranges::any_of(node.branches, [&](auto& one) { return passed_over.contains(one); })) {
      return "branch_not_taken";
    }
    return node.known_at == Moment::load                                    ? "constant"
           : node.known_at == Moment::planning || in_plans.contains(origin) ? "shapes"
           : node.hands_on                                                  ? "handed_on"
                                                                            : "unused";
  };
  Json list = Json::array();
  for (int origin = 0; origin < std::ssize(nodes); ++origin) {
    if (!in_steps.contains(origin)) {
      const FileNode& node = model.file_nodes[origin];
      list.push_back({{"node", node.name}, {"op", node.type}, {"code", code_of(origin)}});
    }
  }
  return list;
}

}  // namespace lamina
