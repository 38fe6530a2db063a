#include "runtime/sides.h"

#include <algorithm>
#include <numeric>

#include "base/elements.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"

namespace lamina {
namespace {

bool only_relabels(const Node& node) {
  return operator_as<ViewOperator>(node) != nullptr || operator_as<Cast>(node) != nullptr;
}

/// Its work costs less than moving its tensors would.
bool is_light(const Node& node) {
  return only_relabels(node) || operator_as<ElementwiseOperator>(node) != nullptr ||
         operator_as<Concat>(node) != nullptr;
}

/// Light nodes that feed each other, and what lies around them.
struct LightRegion {
  bool belongs_on_host() const {
    return !touches_device &&
           (is_bookkeeping || (computes ? host_feeds && host_reads : host_feeds || host_reads));
  }

  std::vector<int> nodes;
  bool computes = false;
  /// It has only single integers, such as a loop's counter and condition.
  bool is_bookkeeping = true;
  bool touches_device = false;
  bool host_feeds = false;
  bool host_reads = false;
};

LightRegion grow_region(const Graph& graph, const Facts& facts, const Uses& uses, int first,
                        std::vector<bool>& seen) {
  LightRegion region{{first}};
  seen[first] = true;
  const auto meet = [&](int index, bool& host_flag) {
    if (index == Uses::kNone || !needs_step(graph.nodes[index], facts)) {
      return;
    }
    if (graph.nodes[index].side == Side::host) {
      host_flag = true;
    } else if (!is_light(graph.nodes[index])) {
      region.touches_device = true;
    } else if (!seen[index]) {
      seen[index] = true;
      region.nodes.push_back(index);
    }
  };
  for (size_t next = 0; next < region.nodes.size(); ++next) {
    const Node& node = graph.nodes[region.nodes[next]];
    region.computes = region.computes || !only_relabels(node);
    for (const ValueId id : node.reads()) {
      meet(uses.writer(id), region.host_feeds);
      region.is_bookkeeping =
          region.is_bookkeeping && !is_floating(facts[id].dtype) && facts[id].size() == 1;
    }
    for (const ValueId id : node.writes()) {
      for (const int reader : uses.readers(id)) {
        meet(reader, region.host_reads);
      }
    }
  }
  return region;
}

class Sealed final : public Operator {
 public:
  explicit Sealed(const Node& node) : type(node.type), op(node.op) {}

  Need need(size_t input) const override { return op->need(input); }
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return op->infer(inputs);
  }
  void run(const Arguments& inputs, const Arguments& outputs) const override {
    op->run(inputs, outputs);
  }

  const std::string type;
  const std::shared_ptr<const Operator> op;
};

}  // namespace

void with_device_nodes_sealed(Graph& graph, FunctionRef<void()> rewrite) {
  for (Node& node : graph.nodes) {
    if (node.side == Side::device) {
      node.op = std::make_shared<const Sealed>(node);
      node.type = "Sealed";
    }
  }
  rewrite();
  for (Node& node : graph.nodes) {
    if (const auto sealed = std::dynamic_pointer_cast<const Sealed>(node.op)) {
      node.type = sealed->type;
      node.op = sealed->op;
    }
  }
}

void choose_host_nodes(Graph& graph, const Facts& facts,
                       FunctionRef<bool(const Node&)> device_supports) {
  for (Node& node : graph.nodes) {
    if (needs_step(node, facts) && !device_supports(node)) {
      node.side = Side::host;
    }
  }
  const Uses uses(graph);
  std::vector<bool> seen(graph.nodes.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (seen[index] || node.side == Side::host || !is_light(node) || !needs_step(node, facts)) {
      continue;
    }
    const LightRegion region = grow_region(graph, facts, uses, index, seen);
    if (region.belongs_on_host()) {
      for (const int member : region.nodes) {
        graph.nodes[member].side = Side::host;
      }
    }
  }
}

std::vector<int> order_by_side(const Uses& uses, const Graph& graph, std::span<const Side> sides) {
  // The host has the even turns and the device the odd ones. Each node takes the first that it can.
  std::vector<int> turns(graph.nodes.size());
  for (size_t index = 0; index < turns.size(); ++index) {
    int turn = 0;
    for (const ValueId id : graph.nodes[index].reads()) {
      turn = uses.writer(id) == Uses::kNone ? turn : std::max(turn, turns[uses.writer(id)]);
    }
    const bool is_other_sides =
        sides[index] != Side::undecided && (turn % 2 == 1) != (sides[index] == Side::device);
    turns[index] = is_other_sides ? turn + 1 : turn;
  }
  std::vector<int> order(turns.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int index) { return std::pair(turns[index], index); });
  return order;
}

}  // namespace lamina
