#include "backends/int16/stages.h"

#include <map>
#include <utility>

#include "backends/int16/edges.h"
#include "backends/int16/work.h"
#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"
#include "passes/passes.h"
#include "runtime/layout.h"

namespace lamina::int16 {
namespace {

class StageBuilder {
 public:
  StageBuilder(std::span<const Node* const> partition, PlanBuilder& builder) : builder_(builder) {
    for (const Node* node : partition) {
      if (const auto* concat = operator_as<Concat>(*node)) {
        const int64_t rank = builder.fact(node->outputs[0]).rank();
        Home home{node->outputs[0], (concat->axis + rank) % rank};
        for (const ValueId part : node->inputs) {
          homes_.try_emplace(part, home);
          home.first += builder.fact(part).shape[home.axis];
        }
      }
    }
    for (const Node* node : partition) {
      if (operator_as<Layer>(*node) != nullptr) {
        add_layer(*node);
      } else if (const auto* conversion = operator_as<Conversion>(*node)) {
        add_conversion(*node, *conversion);
      } else if (operator_as<Concat>(*node) != nullptr) {
        add_concat(*node);
      } else {
        add_view(*node);
      }
    }
    if (!waiting_.step.outputs.empty()) {
      open(waiting_.stage.actions.empty() ? "view" : "copy");
    }
  }

  void finish(const Kernels& kernels, const Settings& settings) {
    for (auto& [step, stage] : drafts_) {
      step.detail = std::move(stage);
      give_kernel(step, builder_.graph(), kernels, settings);
      builder_.add_step(std::move(step));
    }
  }

 private:
  struct Draft {
    Step step{.backend = kName};
    Stage stage;
  };

  /// A place inside the Concat that reads a value.
  struct Home {
    ValueId concat;
    int64_t axis;
    int64_t first = 0;
  };

  Binding bind(ValueId id, Placement placement) const {
    return {id, {builder_.fact(id).dtype, builder_.fact(id).shape}, std::move(placement)};
  }

  Binding source(ValueId id) {
    return id == kNoValue ? Binding() : bind(id, builder_.placement(id));
  }

  static Placement inside(Placement whole, int64_t axis, int64_t first) {
    whole.address.offset += first * whole.strides[axis] * static_cast<int64_t>(sizeof(int16_t));
    return whole;
  }

  /// In the Concat that reads it if there is one, which then takes this order.
  Binding target(ValueId id, const Order& order) {
    if (id == kNoValue) {
      return {};
    }
    std::vector<ValueId> nested{id};
    while (homes_.contains(nested.back()) && !builder_.is_placed(nested.back())) {
      nested.push_back(homes_.at(nested.back()).concat);
    }
    const ValueId outermost = nested.back();
    Placement placement =
        builder_.is_placed(outermost)
            ? builder_.placement(outermost)
            : builder_.allocate(outermost, strides_in(builder_.fact(outermost).shape, order));
    for (auto inner = nested.rbegin() + 1; inner != nested.rend(); ++inner) {
      const Home& home = homes_.at(*inner);
      placement = builder_.place(*inner, inside(placement, home.axis, home.first));
    }
    return bind(id, placement);
  }

  static Order order_of(const Binding& binding) {
    return lamina::order_of(binding.type.shape, binding.placement.strides);
  }

  /// Starts a step, which takes in what was waiting for one.
  Draft& open(std::string kernel) {
    Draft& draft = drafts_.emplace_back(std::exchange(waiting_, {}));
    draft.step.kernel = std::move(kernel);
    for (const ValueId id : std::exchange(waiting_values_, {})) {
      makers_[id] = drafts_.size() - 1;
    }
    return draft;
  }

  void add_primitive(std::string kernel, const std::vector<int>& origins,
                     const std::vector<Binding>& inputs, const std::vector<Binding>& outputs) {
    Step& step = open(std::move(kernel)).step;
    // What came before it only prepares its inputs.
    for (const auto* bindings : {&step.inputs, &step.outputs}) {
      for (const Binding& binding : *bindings) {
        step.workspaces.push_back(binding.placement.address.buffer);
      }
    }
    const auto present = [](std::vector<Binding> bindings) {
      std::erase_if(bindings, [](const Binding& binding) { return binding.value == kNoValue; });
      return bindings;
    };
    step.inputs = present(inputs);
    step.outputs = present(outputs);
    add_origins(step.origins, origins);
    for (const Binding& output : step.outputs) {
      makers_[output.value] = drafts_.size() - 1;
    }
  }

  /// For a node that is no step of its own.
  void add_passenger(const Node& node, const std::vector<Binding>& inputs, const Binding& output,
                     std::optional<Move> move = {}) {
    std::optional<size_t> maker;
    bool waits = false;
    for (const Binding& input : inputs) {
      const auto found = makers_.find(input.value);
      maker = found == makers_.end() ? maker : std::max(maker.value_or(0), found->second);
      waits = waits || std::ranges::count(waiting_values_, input.value) > 0;
    }
    waits = waits || !maker;
    Draft& draft = waits ? waiting_ : drafts_[*maker];
    add_origins(draft.step.origins, node.origins);
    const Graph& graph = builder_.graph();
    const auto is_checked = [&](const Binding& input) {
      return graph.values[input.value].original != kNoValue;
    };
    if (waits || move || (is_checked(output) && !std::ranges::all_of(inputs, is_checked))) {
      draft.step.outputs.push_back(output);
    }
    if (waits) {
      draft.step.inputs.insert(draft.step.inputs.end(), inputs.begin(), inputs.end());
      waiting_values_.push_back(output.value);
    } else {
      makers_[output.value] = *maker;
    }
    if (move) {
      draft.stage.actions.emplace_back(std::move(*move));
    }
  }

  void add_layer(const Node& node) {
    Evaluation job{std::static_pointer_cast<const Layer>(node.op)};
    const Layer& layer = *job.layer;
    Order order = row_major(layer.shape.size());
    for (const ValueId id : node.inputs) {
      const Binding& input = job.inputs.emplace_back(source(id));
      if (layer.kind == Layer::Kind::diagonal && id != kNoValue && !builder_.fact(id).value &&
          input.type.shape == layer.shape && std::ranges::is_sorted(order)) {
        order = order_of(input);
      }
    }
    order = layer.kind == Layer::Kind::convolution ? channels_last(order.size()) : order;
    job.sums = target(node.outputs[Layer::kSums], order);
    job.narrowed = target(node.outputs[Layer::kNarrowed], order);
    add_primitive(node.type, node.origins, job.inputs, {job.narrowed, job.sums});
    auto& [step, stage] = drafts_.back();
    step.flops = layer.flops(Arguments({}), Arguments({}));
    if (layer.matrix != nullptr) {
      const Tensor& weights = layer.matrix->storage();
      step.workspaces.push_back(
          builder_.constant({layer.matrix, weights.data()}, weights.bytes()).buffer);
    }
    if (layer.pool) {
      job.unpooled = builder_.temporary(layer.shape[0] * layer.shape[1] *
                                        layer.pool->input_pixels() * sizeof(int32_t));
      step.workspaces.push_back(job.unpooled.buffer);
    }
    stage.actions.emplace_back(std::move(job));
  }

  void add_copy(const std::vector<int>& origins, const std::vector<Binding>& inputs,
                const Binding& output, const std::vector<Move>& moves) {
    add_primitive("copy", origins, inputs, {output});
    std::vector<Action>& actions = drafts_.back().stage.actions;
    actions.insert(actions.end(), moves.begin(), moves.end());
  }

  void add_conversion(const Node& node, const Conversion& conversion) {
    const Binding from = source(node.inputs[0]);
    const bool is_quantizing = from.type.dtype == DType::float32;
    const Order natural = is_quantizing ? order_of(from) : row_major(from.type.shape.size());
    const Move move{from, target(node.outputs[0], natural), conversion.scale};
    if (from.type.dtype == conversion.to) {
      add_copy({}, {from}, move.to, {move});
    } else {
      add_passenger(node, {from}, move.to, move);
    }
  }

  void add_concat(const Node& node) {
    const Binding whole = target(node.outputs[0], order_of(source(node.inputs[0])));
    const int64_t rank = std::ssize(whole.type.shape);
    const int64_t axis = (operator_as<Concat>(node)->axis + rank) % rank;
    std::vector<Binding> parts;
    std::vector<Move> moves;
    int64_t first = 0;
    for (const ValueId id : node.inputs) {
      const Binding& part = parts.emplace_back(source(id));
      const Placement place = inside(whole.placement, axis, first);
      if (place != part.placement) {
        moves.push_back({part, bind(id, place)});
      }
      first += part.type.shape[axis];
    }
    if (moves.empty()) {
      add_passenger(node, parts, whole);
    } else {
      add_copy(node.origins, parts, whole, moves);
    }
  }

  void add_view(const Node& node) {
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      if (id == kNoValue || builder_.fact(id).size() == 0) {
        continue;
      }
      Binding from = source(node.inputs[0]);
      const auto view = [&] {
        return operator_as<ViewOperator>(node)->view(ArgumentList(builder_.facts(), node.inputs),
                                                     from.placement.strides, index,
                                                     builder_.fact(id).shape);
      };
      if (!view()) {
        const Binding dense =
            bind(from.value, builder_.allocate(from.value, dense_strides(from.type.shape)));
        add_copy({}, {from}, dense, {{from, dense}});
        from = dense;
      }
      Placement placement{from.placement.address, view()->strides};
      placement.address.offset += view()->offset * static_cast<int64_t>(size_of(from.type.dtype));
      add_passenger(node, {from}, bind(id, builder_.place(id, placement)));
    }
  }

  PlanBuilder& builder_;
  std::map<ValueId, Home> homes_;
  std::vector<Draft> drafts_;
  /// The step after which each value is ready.
  std::map<ValueId, size_t> makers_;
  /// Passengers whose inputs no step here gives.
  Draft waiting_;
  std::vector<ValueId> waiting_values_;
};

}  // namespace

void add_stages(std::span<const Node* const> partition, PlanBuilder& builder,
                const Kernels& kernels, const Settings& settings) {
  StageBuilder(partition, builder).finish(kernels, settings);
}

}  // namespace lamina::int16
