// A chain that is left alone is asked, for each tensor that it reads, what stands between it and
// that tensor's writer. The questions are the conditions of `fuse_epilogues`. Where none is in the
// way, only the backend's limits remain.

#include "inspect/not_fused.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/normalization.h"
#include "ops/quantized.h"
#include "ops/registry.h"

namespace lamina {
namespace {

/// Of two obstacles before one chain, the later one here came nearer to a fusion, and is told.
enum class Obstacle {
  fusion_off,
  no_kernel,
  no_fused_form,
  graph_input,
  earlier_plan,
  no_epilogue,
  larger_result,
  is_output,
  other_reader,
  epilogue_limit,
};

constexpr std::array kObstacleCodes = {
    "fusion_off",  "no_kernel",     "no_fused_form", "graph_input",  "earlier_plan",
    "no_epilogue", "larger_result", "is_output",     "other_reader", "epilogue_limit"};

struct Refusal {
  Obstacle obstacle;
  std::string reason;
};

template <class... Args>
Refusal refusal(Obstacle obstacle, fmt::format_string<Args...> format, Args&&... args) {
  return {obstacle, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <class... Operators>
bool is_any_of(const Node& node) {
  return ((operator_as<Operators>(node) != nullptr) || ...);
}

bool is_elementwise_node(const Node& node) {
  return is_any_of<Load, QuantizedChain, ElementwiseOperator, BatchNormalization, Pointwise, Cast,
                   Where, Comparison, Logic, Classify>(node) ||
         node.type == "BitShift";
}

/// Nodes that an elementwise step may answer for, although they are not elementwise arithmetic.
bool is_passenger(const FileNode& node) {
  return node.type == "Identity" || node.type == "Dropout" || node.type == "QuantizeLinear" ||
         node.type == "DequantizeLinear";
}

/// One plan's fused graph, with what its steps show of each value.
class FusionInquiry {
 public:
  FusionInquiry(const Model& model, const Target& target, const Plan& plan)
      : model_(model),
        target_(target),
        backend_(*target.backends[0]),
        graph_(*plan.graph),
        uses_(graph_),
        types_(graph_.values.size()),
        steps_(graph_.values.size()) {
    for (const auto& step : plan.steps) {
      for (const Binding& output : step->outputs) {
        if (step->kernel != "copy") {
          types_[output.value] = &output.type;
          steps_[output.value] = step.get();
        }
      }
    }
  }

  /// The node whose result the step gives, if that is elementwise and takes any work.
  const Node* lone_node(const Step& step) const {
    if (step.origins.empty() || step.outputs.empty() || !step.run) {
      return nullptr;
    }
    const int writer = uses_.writer(step.outputs[0].value);
    return writer != Uses::kNone && is_elementwise_node(graph_.nodes[writer])
               ? &graph_.nodes[writer]
               : nullptr;
  }

  Refusal why_alone(const Node& node, const Step& step) const {
    if (!target_.fuse) {
      return {Obstacle::fusion_off, "fusion is off"};
    }
    if (backend_.name() == "reference") {
      return {Obstacle::fusion_off, "the reference backend fuses nothing"};
    }
    if (step.backend != backend_.name()) {
      return refusal(Obstacle::no_kernel, "the {} backend has no kernel for it, so it runs on {}",
                     backend_.name(), step.backend);
    }
    if (operator_as<Load>(node) == nullptr) {
      return why_no_fused_form(node, step);
    }
    std::optional<Refusal> nearest;
    for (const ValueId id : node.epilogue.operands) {
      const std::optional<Refusal> found = obstacle_before(id, node);
      if (found && (!nearest || found->obstacle > nearest->obstacle)) {
        nearest = found;
      }
    }
    return nearest.value_or(Refusal{Obstacle::graph_input, "no step computes any of its inputs"});
  }

 private:
  /// By the file's own words, since passes rename types and make nodes up.
  std::string label(const Node& node) const {
    if (node.origins.empty()) {
      return fmt::format("the added {}", node.type);
    }
    const auto own = std::ranges::find(node.origins, node.name,
                                       [&](int origin) { return model_.file_nodes[origin].name; });
    const FileNode& named = model_.file_nodes[own != node.origins.end() ? *own : node.origins[0]];
    return fmt::format("{} \"{}\"", named.type, named.name);
  }

  /// Whether the value is one of those, which belong to the whole model.
  bool is_among(const std::vector<ValueId>& ids, ValueId id) const {
    return std::ranges::any_of(
        ids, [&](ValueId other) { return model_.graph.name(other) == graph_.name(id); });
  }

  Refusal why_no_fused_form(const Node& node, const Step& step) const {
    if (is_any_of<Load, QuantizedChain, ElementwiseOperator>(node)) {
      for (const auto* bindings : {&step.outputs, &step.inputs}) {
        for (const Binding& binding : *bindings) {
          if (binding.type.dtype != DType::float32) {
            return refusal(Obstacle::no_fused_form, "\"{}\" is {}, and epilogues work in float32",
                           graph_.name(binding.value), name_of(binding.type.dtype));
          }
        }
      }
    }
    return refusal(Obstacle::no_fused_form, "epilogues have no instruction for this {}", node.type);
  }

  /// Nothing for a value that is known before the run.
  std::optional<Refusal> obstacle_before(ValueId id, const Node& chain) const {
    const std::string& name = graph_.name(id);
    if (std::ranges::count(graph_.inputs, id) > 0) {
      return is_among(model_.graph.inputs, id)
                 ? refusal(Obstacle::graph_input, "\"{}\" is an input of the model", name)
                 : refusal(Obstacle::earlier_plan, "\"{}\" comes from an earlier plan or trip",
                           name);
    }
    if (steps_[id] == nullptr || uses_.writer(id) == Uses::kNone) {
      return std::nullopt;
    }
    const Node& writer = graph_.nodes[uses_.writer(id)];
    if (steps_[id]->backend != backend_.name()) {
      return refusal(Obstacle::no_epilogue, "{} runs on {}, so it takes no epilogue", label(writer),
                     steps_[id]->backend);
    }
    if (operator_as<Load>(writer) == nullptr && !backend_.takes_epilogue(writer)) {
      return refusal(Obstacle::no_epilogue, "{} takes no epilogue", label(writer));
    }
    if (writer.writes().size() > 1) {
      return refusal(Obstacle::no_epilogue, "{} gives several results, so it takes no epilogue",
                     label(writer));
    }
    if (const Shape& result = types_[chain.outputs[0]]->shape; result != types_[id]->shape) {
      return refusal(Obstacle::larger_result, "its result {} is larger than the {} of {}",
                     to_string(result), to_string(types_[id]->shape), label(writer));
    }
    if (uses_.is_output(id)) {
      return is_among(model_.graph.outputs, id)
                 ? refusal(Obstacle::is_output, "the result \"{}\" of {} is an output", name,
                           label(writer))
                 : refusal(Obstacle::other_reader,
                           "the result of {} is also read by a later plan or trip", label(writer));
    }
    if (const Node* other = other_reader(id, chain)) {
      if (other->origins.empty() && !has_step(*other)) {
        return refusal(Obstacle::other_reader, "the shape of the result of {} is also read",
                       label(writer));
      }
      return refusal(Obstacle::other_reader, "the result of {} is also read by {}", label(writer),
                     label(*other));
    }
    return refusal(Obstacle::epilogue_limit,
                   "with {} it would make more instructions or operands than an epilogue holds",
                   label(writer));
  }

  bool has_step(const Node& node) const {
    return std::ranges::any_of(node.writes(), [&](ValueId id) { return steps_[id] != nullptr; });
  }

  /// One that reads the elements, rather than only the shape, if there is one.
  const Node* other_reader(ValueId id, const Node& chain) const {
    const Node* found = nullptr;
    for (const int index : uses_.readers(id)) {
      const Node& reader = graph_.nodes[index];
      if (&reader != &chain && (found == nullptr || !has_step(*found))) {
        found = &reader;
      }
    }
    return found;
  }

  const Model& model_;
  const Target& target_;
  const Backend& backend_;
  const Graph& graph_;
  const Uses uses_;
  /// By value, from the step that computes it; null if none does.
  std::vector<const TensorType*> types_;
  std::vector<const Step*> steps_;
};

}  // namespace

Json describe_not_fused(const Model& model, const Target& target, const Plans& plans) {
  struct Lone {
    int origin;
    size_t step;
    Refusal refusal;
  };
  std::vector<Lone> lone;
  // A node of the file that became several, such as an Attention, may have elementwise parts.
  std::set<int> settled;
  size_t number = 0;
  for (const auto& plan : plans) {
    const FusionInquiry inquiry(model, target, *plan);
    for (const auto& step : plan->steps) {
      if (const Node* node = inquiry.lone_node(*step)) {
        const Refusal why = inquiry.why_alone(*node, *step);
        for (const int origin : step->origins) {
          lone.push_back({origin, number, why});
        }
      } else if (step->run) {
        settled.insert(step->origins.begin(), step->origins.end());
      }
      ++number;
    }
  }
  Json list = Json::array();
  for (const auto& [origin, step, why] : lone) {
    const FileNode& node = model.file_nodes[origin];
    if (!is_passenger(node) && settled.insert(origin).second) {
      list.push_back({{"node", node.name},
                      {"op", node.type},
                      {"step", step},
                      {"code", kObstacleCodes[static_cast<int>(why.obstacle)]},
                      {"reason", why.reason}});
    }
  }
  return list;
}

}  // namespace lamina
