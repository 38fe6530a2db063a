#include "passes/collect_sizes.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "base/elements.h"

namespace lamina {
namespace {

/// Where one element of a list of sizes comes from.
struct SizeSource {
  enum class Kind { constant, axis, element };

  Kind kind;
  /// The value that has the axis or the one element. In an operator, its place among the inputs.
  ValueId value;
  /// The constant or the axis.
  int64_t number;
};

using SizeSources = std::vector<SizeSource>;

class SizeList final : public Operator {
 public:
  SizeList(SizeSources sources, Shape shape)
      : sources_(std::move(sources)), shape_(std::move(shape)) {}

  Need need(size_t input) const override {
    const bool reads_element = std::ranges::any_of(sources_, [&](const SizeSource& source) {
      return source.value == input && source.kind == SizeSource::Kind::element;
    });
    return reads_element ? Need::elements : Need::shape;
  }

  std::vector<TensorType> infer(const Arguments& /*inputs*/) const override {
    return {{DType::int64, shape_}};
  }

  // The guards of a program keep each axis in range, and each element alone in its tensor.
  void run(const Arguments& inputs, const Arguments& outputs) const override {
    std::ranges::transform(sources_, outputs[0].value.data<int64_t>(), [&](const SizeSource& from) {
      return from.kind == SizeSource::Kind::constant ? from.number
             : from.kind == SizeSource::Kind::axis   ? inputs[from.value].shape[from.number]
                                                     : *inputs[from.value].value.data<int64_t>();
    });
  }

 private:
  SizeSources sources_;
  Shape shape_;
};

bool is_size_list(const Fact& fact) {
  return fact.value && fact.dtype == DType::int64 && fact.rank() <= 1 && fact.size() <= kMaxRank;
}

/// Finds out what a node picks by running it on numbers that stand for the sources.
class SizeTracer {
 public:
  SizeTracer(const Graph& graph, const Facts& facts) : graph_(graph), facts_(facts) {}

  std::optional<SizeSources> trace(const Node& node) {
    // Each gives elements of its first input, or of all for Concat, as its other inputs say.
    constexpr auto kPickers = std::to_array<std::string_view>(
        {"Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"});
    const bool is_shape = node.type == "Shape";
    if (node.outputs.size() != 1 || !is_size_list(facts_[node.outputs[0]]) ||
        (!is_shape && std::ranges::count(kPickers, node.type) == 0)) {
      return std::nullopt;
    }
    SizeSources all;
    Facts stand_ins(node.inputs.size() + 1);
    std::vector<ValueId> places(node.inputs.size(), kNoValue);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId id = node.inputs[index];
      if (id == kNoValue) {
        continue;
      }
      places[index] = index;
      stand_ins[index] = facts_[id];
      if (is_shape) {
        number_axes(id, stand_ins[index], all);
      } else if (index == 0 || node.type == "Concat" ? !number_elements(id, stand_ins[index], all)
                                                     : !graph_.constant(id)) {
        return std::nullopt;
      }
    }
    const Tensor picks(DType::int64, facts_[node.outputs[0]].shape);
    stand_ins.back() = fact_of(picks);
    if (picks.size() > 0) {
      node.op->run(ArgumentList(stand_ins, places),
                   ArgumentList(stand_ins, std::array{static_cast<ValueId>(places.size())}));
    }
    SizeSources& picked = traced_[node.outputs[0]];
    for (const int64_t pick : to_integers(picks)) {
      picked.push_back(all[pick]);
    }
    return picked;
  }

 private:
  static void number_axes(ValueId id, Fact& stand_in, SizeSources& all) {
    for (int64_t axis = 0; axis < stand_in.rank(); ++axis) {
      stand_in.shape[axis] = axis;
      all.push_back({SizeSource::Kind::axis, id, axis});
    }
  }

  /// False if the count of the elements could change with the size.
  bool number_elements(ValueId id, Fact& stand_in, SizeSources& all) const {
    if (!is_size_list(stand_in)) {
      return false;
    }
    Shape numbers(stand_in.size());
    std::iota(numbers.begin(), numbers.end(), std::ssize(all));
    if (const auto found = traced_.find(id); found != traced_.end()) {
      all.insert(all.end(), found->second.begin(), found->second.end());
    } else if (graph_.constant(id)) {
      for (const int64_t number : to_integers(stand_in.value)) {
        all.push_back({SizeSource::Kind::constant, kNoValue, number});
      }
    } else if (stand_in.size() == 1) {
      all.push_back({SizeSource::Kind::element, id, 0});
    } else {
      return false;
    }
    stand_in.value = make_tensor(stand_in.shape, numbers);
    return true;
  }

  const Graph& graph_;
  const Facts& facts_;
  std::map<ValueId, SizeSources> traced_;
};

}  // namespace

void collect_sizes(Graph& graph, const PassContext& context) {
  SizeTracer tracer(graph, context.facts);
  for (Node& node : graph.nodes) {
    std::optional<SizeSources> sources = tracer.trace(node);
    if (!sources) {
      continue;
    }
    node.inputs.clear();
    for (SizeSource& source : *sources) {
      if (source.value != kNoValue) {
        node.inputs.push_back(source.value);
        source.value = std::ssize(node.inputs) - 1;
      }
    }
    node.type = "Sizes";
    node.op =
        std::make_shared<const SizeList>(std::move(*sources), context.facts[node.outputs[0]].shape);
  }
  remove_dead_code(graph);
}

}  // namespace lamina
