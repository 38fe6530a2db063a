// A group is a head, which is a producer or a Load, and the Loads that join it. Only the value of
// its last member is read from outside. So no operand can depend on the group, and the fused node
// can take the last member's place in the order.

#include <algorithm>
#include <map>
#include <set>

#include "ops/registry.h"
#include "passes/passes.h"

namespace lamina {
namespace {

/// Indices of nodes. Their order is the graph's.
using Members = std::set<int>;

class Fuser {
 public:
  Fuser(Graph& graph, const PassContext& context, const EpilogueLimits& limits)
      : graph_(graph),
        context_(context),
        limits_(limits),
        uses_(graph),
        taken_(graph.nodes.size()) {}

  void run() {
    // Producers choose first, and side branches go last, so that no head takes a node that would
    // have cost nothing in another's epilogue.
    std::vector<std::pair<int, Members>> groups;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (limits_.is_producer(node) && context_.owns(node) && node.writes().size() == 1 &&
          node.outputs[0] != kNoValue) {
        groups.emplace_back(index, take_readers(index));
      }
    }
    for (auto& [head, members] : groups) {
      take_side_branches(head, members);
    }
    for (int index = std::ssize(graph_.nodes) - 1; index >= 0; --index) {
      if (is_free_load(index)) {
        taken_[index] = true;
        groups.emplace_back(index, Members{index});
        take_side_branches(index, groups.back().second);
      }
    }
    for (const auto& [head, members] : groups) {
      merge(head, members);
    }
    erase_absorbed_nodes(graph_);
  }

 private:
  ValueId output(int index) const { return graph_.nodes[index].outputs[0]; }

  bool is_free_load(int index) const {
    return index != Uses::kNone && !taken_[index] &&
           operator_as<Load>(graph_.nodes[index]) != nullptr && context_.owns(graph_.nodes[index]);
  }

  /// A smaller result would be computed over and over, and a larger one has no place to go.
  bool can_join(int index, int head) const {
    return is_free_load(index) &&
           context_.facts[output(index)].shape == context_.facts[output(head)].shape;
  }

  bool stays_inside(int index, const Members& members) const {
    const auto inside = [&](int reader) { return members.contains(reader); };
    return !uses_.is_output(output(index)) &&
           std::ranges::all_of(uses_.readers(output(index)), inside);
  }

  bool within_limits(const Members& members) const {
    size_t instructions = 0;
    std::set<ValueId> operands;
    for (const int index : members) {
      const Epilogue& epilogue = graph_.nodes[index].epilogue;
      instructions += epilogue.code.size();
      std::ranges::copy_if(epilogue.operands, std::inserter(operands, operands.end()),
                           [&](ValueId id) { return !members.contains(uses_.writer(id)); });
    }
    return instructions <= limits_.instructions && operands.size() <= limits_.operands;
  }

  /// The longest run of readers, and readers of those, that makes a group.
  Members take_readers(int head) {
    Members best{head};
    Members trial{head};
    Members waiting;
    for (int last = head;;) {
      const std::vector<int>& readers = uses_.readers(output(last));
      if (readers.size() > limits_.instructions) {
        break;
      }
      waiting.insert(readers.begin(), readers.end());
      if (waiting.empty() || !can_join(*waiting.begin(), head)) {
        break;
      }
      last = waiting.extract(waiting.begin()).value();
      trial.insert(last);
      if (!within_limits(trial)) {
        break;
      }
      if (std::ranges::all_of(trial, [&](int i) { return i == last || stays_inside(i, trial); })) {
        best = trial;
      }
    }
    for (const int index : best) {
      taken_[index] = true;
    }
    return best;
  }

  /// Adds the Loads whose values only the group's epilogue reads, latest first.
  void take_side_branches(int head, Members& members) {
    const std::vector<ValueId>& head_inputs = graph_.nodes[head].inputs;
    Members waiting;
    const auto offer_operands = [&](int index) {
      for (const ValueId id : graph_.nodes[index].epilogue.operands) {
        if (std::ranges::count(head_inputs, id) == 0) {
          waiting.insert(uses_.writer(id));
        }
      }
    };
    std::ranges::for_each(members, offer_operands);
    while (!waiting.empty()) {
      const int index = waiting.extract(std::prev(waiting.end())).value();
      if (!can_join(index, head) || !stays_inside(index, members)) {
        continue;
      }
      members.insert(index);
      if (within_limits(members)) {
        taken_[index] = true;
        offer_operands(index);
      } else {
        members.erase(index);
      }
    }
  }

  Epilogue joint_epilogue(const Members& members) const {
    Epilogue joint;
    std::map<ValueId, Source> sources;
    const auto source_of = [&](ValueId id) {
      const auto [entry, is_new] = sources.try_emplace(id, Source::operand(joint.operands.size()));
      if (is_new) {
        joint.operands.push_back(id);
      }
      return entry->second;
    };
    for (const int index : members) {
      const Epilogue& epilogue = graph_.nodes[index].epilogue;
      const size_t base = joint.code.size();
      // An operand that no instruction reads still takes part in the result's shape.
      std::ranges::for_each(epilogue.operands, source_of);
      for (Instruction instruction : epilogue.code) {
        for (Source& source : instruction.arguments) {
          if (source.kind == Source::Kind::instruction) {
            source = Source::instruction(base + source.index);
          } else if (source.kind == Source::Kind::operand) {
            source = source_of(epilogue.operands[source.index]);
          }
        }
        joint.code.push_back(instruction);
      }
      sources[output(index)] =
          epilogue.empty() ? Source::result() : Source::instruction(joint.code.size() - 1);
    }
    return joint;
  }

  void merge(int head, const Members& members) {
    const int last = *members.rbegin();
    Node fused = graph_.nodes[head];
    fused.epilogue = joint_epilogue(members);
    fused.outputs[0] = output(last);
    for (const int index : members) {
      absorb(fused, graph_.nodes[index]);
    }
    graph_.nodes[last] = std::move(fused);
  }

  Graph& graph_;
  const PassContext& context_;
  const EpilogueLimits& limits_;
  const Uses uses_;
  std::vector<bool> taken_;
};

}  // namespace

void fuse_epilogues(Graph& graph, const PassContext& context, const EpilogueLimits& limits) {
  Fuser(graph, context, limits).run();
}

}  // namespace lamina
