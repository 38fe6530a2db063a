// The nodes that are fused stay as outlines, so their shape rules still check each new size. No
// broadcast among them may stretch the scores, which then holds for every size that fits the
// program.

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "base/elements.h"
#include "ops/fused_attention.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/registry.h"
#include "passes/transformer.h"

namespace lamina {
namespace {

/// The longest chain of nodes that is followed from one operand.
constexpr int kLongestChain = 12;

struct AttentionMatch {
  struct Operand {
    ValueId source = kNoValue;
    ValueId frame = kNoValue;
  };

  FusedAttention op;
  /// Q, K and V, and the masks in the order of their use.
  std::vector<Operand> operands = std::vector<Operand>(FusedAttention::kFirstMask);
  std::vector<ValueId> factors;
  /// The nodes that are no longer computed, but for the last MatMul.
  std::vector<int> nodes;
};

class AttentionFinder {
 public:
  AttentionFinder(const Graph& graph, const PassContext& context)
      : graph_(graph), facts_(context.facts), context_(context), uses_(graph) {}

  std::optional<AttentionMatch> ending_at(int last) const {
    const Node& product = graph_.nodes[last];
    if (!is_tuned_product(product)) {
      return std::nullopt;
    }
    AttentionMatch match;
    const ValueId result = product.outputs[0];
    const int softmax = find_softmax(match, product.inputs[0], last);
    if (softmax == Uses::kNone || matrices(product.inputs[0]) != matrices(result) ||
        !follow_scores(match, graph_.nodes[softmax].inputs[0], softmax, 0)) {
      return std::nullopt;
    }
    follow_operand(match, FusedAttention::kValues, product.inputs[1], last);
    const auto is_fused = [&](ValueId id) {
      return std::ranges::count(match.nodes, uses_.writer(id)) > 0;
    };
    if (std::ranges::any_of(match.operands, is_fused, &AttentionMatch::Operand::source) ||
        std::ranges::any_of(match.factors, is_fused)) {
      return std::nullopt;
    }
    match.op.result_order = order_wanted(result);
    return match;
  }

 private:
  /// A constant right-hand matrix is a layer's weight, which a plain product packs once.
  bool is_tuned_product(const Node& node) const {
    return operator_as<MatMul>(node) != nullptr && context_.owns(node) &&
           facts_[node.inputs[0]].rank() >= 2 && facts_[node.inputs[1]].rank() >= 2 &&
           facts_[node.inputs[0]].dtype == DType::float32 && facts_[node.inputs[0]].size() > 0 &&
           !graph_.constant(node.inputs[1]);
  }

  int64_t matrices(ValueId id) const {
    return element_count(Sizes(facts_[id].shape).first(facts_[id].rank() - 2));
  }

  bool reads_elements(int reader, ValueId id) const {
    const Node& node = graph_.nodes[reader];
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == id && node.op->need(index) != Need::shape) {
        return true;
      }
    }
    return std::ranges::count(node.epilogue.operands, id) > 0;
  }

  /// The node that computes the value in a run, if only these readers need its elements.
  int private_writer(ValueId id, int reader, int other_reader = Uses::kNone) const {
    const bool is_private =
        !uses_.is_output(id) && std::ranges::none_of(uses_.readers(id), [&](int index) {
          return index != reader && index != other_reader && reads_elements(index, id);
        });
    const int writer = uses_.writer(id);
    const bool is_plain = writer != Uses::kNone && graph_.nodes[writer].epilogue.empty() &&
                          graph_.nodes[writer].outputs.size() == 1;
    return is_private && is_plain && !facts_[id].value ? writer : Uses::kNone;
  }

  bool has_type(int index, std::string_view type) const {
    return index != Uses::kNone && graph_.nodes[index].type == type;
  }

  std::optional<float> constant_scalar(ValueId id) const {
    const Tensor constant = graph_.constant(id);
    return constant.size() == 1 ? std::optional(static_cast<float>(to_doubles(constant)[0]))
                                : std::nullopt;
  }

  /// Looks through Where(IsNaN(w), 0, w).
  int find_softmax(AttentionMatch& match, ValueId weights, int reader) const {
    int index = private_writer(weights, reader);
    if (has_type(index, "Where")) {
      const std::vector<ValueId>& inputs = graph_.nodes[index].inputs;
      const int test = private_writer(inputs[0], index);
      if (!has_type(test, "IsNaN") || graph_.nodes[test].inputs[0] != inputs[2] ||
          constant_scalar(inputs[1]) != 0.F || facts_[inputs[2]].shape != facts_[weights].shape) {
        return Uses::kNone;
      }
      match.op.zeroes_nan = true;
      match.nodes = {index, test};
      index = private_writer(inputs[2], index, test);
    }
    const auto* softmax =
        index == Uses::kNone ? nullptr : operator_as<Softmax>(graph_.nodes[index]);
    if (softmax == nullptr || softmax->logarithm ||
        (softmax->axis != -1 && softmax->axis != facts_[weights].rank() - 1)) {
      return Uses::kNone;
    }
    match.nodes.push_back(index);
    return index;
  }

  bool keeps_shape(const Node& node, size_t input) const {
    return facts_[node.inputs[input]].shape == facts_[node.outputs[0]].shape;
  }

  bool only_regroups(const Node& node) const {
    return node.type == "Reshape" &&
           have_same_matrices(facts_[node.inputs[0]].shape, facts_[node.outputs[0]].shape);
  }

  bool only_transposes_matrices(const Node& node) const {
    if (node.type != "Transpose") {
      return false;
    }
    Shape order = node.attributes.get<Shape>("perm", {});
    if (order.size() < 2) {
      return facts_[node.outputs[0]].rank() == 2;
    }
    std::swap(order.back(), order[order.size() - 2]);
    return order.front() == 0 && std::ranges::is_sorted(order);
  }

  /// If the node scales a value by one number, notes the factor and gives that value.
  ValueId take_factor(AttentionMatch& match, const Node& node) const {
    const size_t sides = node.type == "Mul" ? 2 : node.type == "Div" ? 1 : 0;
    for (size_t side = 0; side < sides; ++side) {
      const ValueId factor = node.inputs[1 - side];
      if (facts_[factor].size() == 1 && keeps_shape(node, side)) {
        match.factors.push_back(factor);
        match.op.divides.push_back(node.type == "Div");
        return node.inputs[side];
      }
    }
    return kNoValue;
  }

  /// Goes back to the first MatMul. If it does not get there, the match is spoilt.
  bool follow_scores(AttentionMatch& match, ValueId scores, int reader, int steps) const {
    const int index = private_writer(scores, reader);
    if (index == Uses::kNone || steps == kLongestChain) {
      return false;
    }
    const Node& node = graph_.nodes[index];
    match.nodes.push_back(index);
    if (is_tuned_product(node)) {
      follow_operand(match, FusedAttention::kQueries, node.inputs[0], index);
      follow_operand(match, FusedAttention::kKeys, node.inputs[1], index);
      return true;
    }
    const ValueId input = only_regroups(node) ? node.inputs[0] : take_factor(match, node);
    if (input != kNoValue) {
      return follow_scores(match, input, index, steps + 1);
    }
    // The scale must come before all masks.
    const bool adds = node.type == "Add";
    if ((!adds && node.type != "Where") || !match.factors.empty() ||
        match.op.masks.size() == FusedAttention::kMostMasks) {
      return false;
    }
    for (const size_t side : {0, 1}) {
      const size_t kept = adds ? side : 1 + side;
      const std::optional<float> fill = adds ? 0.F : constant_scalar(node.inputs[2 - side]);
      AttentionMatch trial = match;
      trial.op.masks.insert(trial.op.masks.begin(), {side == 1, fill.value_or(0)});
      trial.operands.insert(trial.operands.begin() + FusedAttention::kFirstMask,
                            {node.inputs[adds ? 1 - side : 0], scores});
      if (fill && keeps_shape(node, kept) &&
          follow_scores(trial, node.inputs[kept], index, steps + 1)) {
        match = std::move(trial);
        return true;
      }
    }
    return false;
  }

  /// Goes back from an input of a MatMul through whatever the kernel can do as it reads. That saves
  /// the copy in a Reshape of heads that are transposed, or repeated for a group of queries.
  void follow_operand(AttentionMatch& match, size_t operand, ValueId id, int reader) const {
    const ValueId frame = graph_.nodes[reader].outputs[0];
    const bool is_stretched = matrices(id) != matrices(frame);
    bool transposed = operand == FusedAttention::kKeys;
    for (int steps = 0; steps < kLongestChain; ++steps) {
      const int index = private_writer(id, reader);
      if (index == Uses::kNone) {
        break;
      }
      const Node& node = graph_.nodes[index];
      ValueId input = kNoValue;
      if (only_transposes_matrices(node)) {
        transposed = !transposed;
        input = node.inputs[0];
      } else if (only_regroups(node) && !is_stretched) {
        input = node.inputs[0];
      } else if (operand != FusedAttention::kValues) {
        input = take_factor(match, node);
      }
      if (input == kNoValue) {
        break;
      }
      match.nodes.push_back(index);
      id = input;
      reader = index;
    }
    match.operands[operand] = {id, is_stretched ? frame : id};
    match.op.transposed[operand] = transposed;
  }

  /// The order that leaves the result of a Transpose dense, if one reads the value.
  std::vector<int> order_wanted(ValueId id) const {
    const int64_t rank = facts_[id].rank();
    for (const int reader : uses_.readers(id)) {
      if (has_type(reader, "Transpose")) {
        const Shape order = graph_.nodes[reader].attributes.get<Shape>("perm", {});
        if (!order.empty() && order.back() == rank - 1 && std::ranges::min(order) == 0) {
          return {order.begin(), order.end()};
        }
      }
    }
    return {};
  }

  const Graph& graph_;
  const Facts& facts_;
  const PassContext& context_;
  const Uses uses_;
};

void leave_outline(Node& node, Node& fused) {
  std::shared_ptr<const Operator> original = node.op;
  absorb(fused, node);
  node.origins.clear();
  node.op = std::make_shared<const Outline>(std::move(original), node.type == "Reshape");
}

/// Leaves outlines, and gives the node that is to follow the last of them.
Node make_attention_node(Graph& graph, int last, const AttentionMatch& match) {
  Node& product = graph.nodes[last];
  const ValueId result = product.outputs[0];
  Node fused{.name = product.name, .type = "Attention", .outputs = {result}};
  fused.op = std::make_shared<const FusedAttention>(match.op);
  product.outputs[0] = graph.add_value(graph.name(result) + ".outline");
  fused.inputs = product.outputs;
  for (const auto& [source, frame] : match.operands) {
    fused.inputs.insert(fused.inputs.end(), {source, frame == result ? product.outputs[0] : frame});
  }
  fused.inputs.insert(fused.inputs.end(), match.factors.begin(), match.factors.end());
  leave_outline(product, fused);
  for (const int index : match.nodes) {
    leave_outline(graph.nodes[index], fused);
  }
  return fused;
}

}  // namespace

void fuse_attention(Graph& graph, const PassContext& context) {
  const AttentionFinder finder(graph, context);
  std::map<int, AttentionMatch> matches;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    std::optional<AttentionMatch> match = finder.ending_at(index);
    // One attention's result may be the scores of the next.
    if (match &&
        std::ranges::none_of(match->nodes, [&](int node) { return matches.contains(node); })) {
      matches.emplace(index, std::move(*match));
    }
  }
  for (const auto& [last, match] : std::views::reverse(matches)) {
    Node fused = make_attention_node(graph, last, match);
    graph.nodes.insert(graph.nodes.begin() + last + 1, std::move(fused));
  }
}

}  // namespace lamina
