// Both forms end in v / sqrt(mean(v^2) + epsilon). In a layer normalisation, v is x - mean(x).

#include <algorithm>
#include <optional>

#include "base/elements.h"
#include "ops/normalization.h"
#include "ops/reduce.h"
#include "ops/registry.h"
#include "passes/transformer.h"

namespace lamina {
namespace {

class NormalizationFuser {
 public:
  NormalizationFuser(Graph& graph, const PassContext& context)
      : graph_(graph), facts_(context.facts), uses_(graph) {}

  /// Fuses the normalisation whose mean of squares this node takes, if it is one.
  void try_from(int mean) {
    members_ = {mean};
    const std::optional<int64_t> axis = first_averaged_axis(mean);
    const int square = uses_.writer(node(mean).input(0));
    const ValueId deviation = axis ? squared_by(square) : kNoValue;
    if (deviation == kNoValue || uses_.sole_reader(output(square)) != mean) {
      return;
    }
    members_.insert(members_.begin(), square);
    const std::optional<float> epsilon = scalar(take("Add", true));
    if (!epsilon || !take_division_of(deviation) ||
        facts_[output(members_.back())].shape != facts_[deviation].shape) {
      return;
    }
    const ValueId data = take_centring(deviation, *axis);
    Node fused{.name = node(mean).name,
               .type = data != kNoValue ? "LayerNormalization" : "RMSNormalization",
               .attributes = {{"axis", *axis}, {"epsilon", *epsilon}},
               .inputs = {data != kNoValue ? data : deviation}};
    const ValueId scale = take_parameter("Mul");
    const ValueId bias = data != kNoValue ? take_parameter("Add") : kNoValue;
    fused.inputs.push_back(
        scale != kNoValue ? scale
                          : graph_.add_value(fused.name + ".scale", make_tensor<float>({}, {1})));
    if (bias != kNoValue) {
      fused.inputs.push_back(bias);
    }
    fused.outputs = {output(members_.back())};
    if (data != kNoValue) {
      fused.op = std::make_shared<const LayerNormalization>(fused);
    } else {
      fused.op = std::make_shared<const RmsNormalization>(fused);
    }
    for (const int index : members_) {
      absorb(fused, graph_.nodes[index]);
    }
    graph_.nodes[members_.back()] = std::move(fused);
  }

 private:
  const Node& node(int index) const { return graph_.nodes[index]; }
  ValueId output(int index) const { return node(index).outputs[0]; }

  bool is(int index, std::string_view type) const {
    return index != Uses::kNone && node(index).op && node(index).type == type &&
           node(index).epilogue.empty();
  }

  std::optional<float> scalar(ValueId id) const {
    const Tensor constant = graph_.constant(id);
    return constant.size() == 1 ? std::optional(static_cast<float>(to_doubles(constant)[0]))
                                : std::nullopt;
  }

  /// For a mean over the last axes, which it keeps.
  std::optional<int64_t> first_averaged_axis(int index) const {
    if (!is(index, "ReduceMean")) {
      return std::nullopt;
    }
    const Node& mean = node(index);
    const auto* op = operator_as<Reduce>(mean);
    if (op == nullptr || !op->keep_axes || facts_[mean.inputs[0]].dtype != DType::float32 ||
        (mean.input(1) != kNoValue && !graph_.constant(mean.input(1)))) {
      return std::nullopt;
    }
    const std::vector<bool> reduced = op->reduced_axes(ArgumentList(facts_, mean.inputs));
    const auto first = std::find(reduced.begin(), reduced.end(), true);
    if (first == reduced.end() || std::find(first, reduced.end(), false) != reduced.end()) {
      return std::nullopt;
    }
    return first - reduced.begin();
  }

  ValueId squared_by(int index) const {
    const bool squares = (is(index, "Pow") && scalar(node(index).inputs[1]) == 2.F) ||
                         (is(index, "Mul") && node(index).inputs[0] == node(index).inputs[1]);
    return squares && facts_[output(index)].shape == facts_[node(index).inputs[0]].shape
               ? node(index).inputs[0]
               : kNoValue;
  }

  int next() const { return uses_.sole_reader(output(members_.back())); }

  /// The other input of the next node, if that is of this type and reads the last member's value
  /// as its second input, or as either.
  ValueId partner(std::string_view type, bool either_side) const {
    if (!is(next(), type)) {
      return kNoValue;
    }
    const std::vector<ValueId>& inputs = node(next()).inputs;
    return inputs[1] == output(members_.back()) ? inputs[0] : either_side ? inputs[1] : kNoValue;
  }

  bool take_if(bool fits) {
    if (fits) {
      members_.push_back(next());
    }
    return fits;
  }

  ValueId take(std::string_view type, bool either_side) {
    const ValueId other = partner(type, either_side);
    take_if(other != kNoValue);
    return other;
  }

  bool take_division_of(ValueId deviation) {
    if (take_if(is(next(), "Sqrt"))) {
      if (take_if(partner("Div", false) == deviation)) {
        return true;
      }
      if (!take_if(is(next(), "Reciprocal") || scalar(partner("Div", false)) == 1.F)) {
        return false;
      }
    } else if (!take_if(is(next(), "Pow") && scalar(node(next()).inputs[1]) == -0.5F)) {
      return false;
    }
    return take("Mul", true) == deviation;
  }

  /// The x of which the value is x - mean(x), if nothing else needs either.
  ValueId take_centring(ValueId deviation, int64_t axis) {
    const int difference = uses_.writer(deviation);
    const auto is_member = [&](int index) { return std::ranges::count(members_, index) > 0; };
    if (!is(difference, "Sub") || uses_.is_output(deviation) ||
        !std::ranges::all_of(uses_.readers(deviation), is_member)) {
      return kNoValue;
    }
    const ValueId data = node(difference).inputs[0];
    const int mean = uses_.writer(node(difference).inputs[1]);
    if (first_averaged_axis(mean) != axis || node(mean).inputs[0] != data ||
        uses_.sole_reader(output(mean)) != difference) {
      return kNoValue;
    }
    members_.insert(members_.begin(), {mean, difference});
    return data;
  }

  /// Any other factor or addend is left to the epilogue.
  ValueId take_parameter(std::string_view type) {
    const ValueId other = partner(type, true);
    const bool fits = graph_.constant(other) &&
                      broadcasts_into(facts_[other].shape, facts_[output(members_.back())].shape);
    return take_if(fits) ? other : kNoValue;
  }

  Graph& graph_;
  const Facts& facts_;
  const Uses uses_;
  /// In the graph's order.
  std::vector<int> members_;
};

}  // namespace

void fuse_normalizations(Graph& graph, const PassContext& context) {
  NormalizationFuser fuser(graph, context);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (node.op && node.type == "ReduceMean" && context.owns(node)) {
      fuser.try_from(index);
    }
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
