#include "runtime/independence.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <unordered_map>

#include "base/elements.h"
#include "base/error.h"
#include "runtime/branches.h"

namespace lamina {
namespace {

/// In place of an axis: a value that is neither shared nor stacked, such as the batch's size.
constexpr int kUnrelated = -2;

/// A node with an output that is `count` times as long on one axis, and alike on all others.
struct StackedNode {
  size_t input_count() const { return node.inputs.size(); }
  const Fact& input(size_t index) const { return alone[node.inputs[index]]; }
  int axis_of(size_t index) const {
    return node.input(index) == kNoValue ? kSharedByAll : axes[node.inputs[index]];
  }

  bool shared_from(size_t first) const {
    for (size_t index = first; index < input_count(); ++index) {
      if (axis_of(index) != kSharedByAll) {
        return false;
      }
    }
    return true;
  }

  bool only_first_is_stacked() const { return axis_of(0) >= 0 && shared_from(1); }

  /// Whether broadcasting puts the input's stack, if it has one, on the output's.
  bool is_aligned(size_t index) const {
    return axis_of(index) == kSharedByAll ||
           (axis_of(index) >= 0 && input(index).rank() - axis_of(index) == output.rank() - axis);
  }

  bool keeps_length(size_t index) const {
    return axis_of(index) == axis && input(index).shape[axis] == output.shape[axis];
  }

  int64_t resolve(int64_t named) const { return named < 0 ? named + input(0).rank() : named; }
  int64_t named_axis() const { return resolve(node.attributes.get<int64_t>("axis", -1)); }

  /// Whether the input is left out, or is known to have no element below zero.
  bool has_no_negative(size_t index) const {
    return node.input(index) == kNoValue ||
           (input(index).value && std::ranges::all_of(to_integers(input(index).value),
                                                      [](int64_t value) { return value >= 0; }));
  }

  const Node& node;
  const Facts& alone;
  const StackAxes& axes;
  const Fact& output;
  int axis;
};

/// Whether each stream's part of the output follows from its own part of the inputs alone.
using IndependenceRule = bool (*)(const StackedNode&);

bool stacks_align(const StackedNode& it) {
  for (size_t index = 0; index < it.input_count(); ++index) {
    if (!it.is_aligned(index) && it.node.op->need(index) != Need::shape) {
      return false;
    }
  }
  return true;
}

/// For operators that could not touch the axis without the output's shape showing it.
bool shape_tells(const StackedNode& it) {
  return it.only_first_is_stacked();
}

bool leads_with_batch(const StackedNode& it) {
  return it.only_first_is_stacked() && it.axis_of(0) == 0 && it.axis == 0 &&
         it.node.attributes.get<int64_t>("training_mode", 0) == 0;
}

bool reshape_keeps_blocks(const StackedNode& it) {
  return it.axis_of(0) >= 0 && element_count(Sizes(it.input(0).shape).first(it.axis_of(0))) ==
                                   element_count(Sizes(it.output.shape).first(it.axis));
}

bool concat_is_beside(const StackedNode& it) {
  for (size_t index = 0; index < it.input_count(); ++index) {
    if (!it.keeps_length(index)) {
      return false;
    }
  }
  return true;
}

/// The end may follow the batch's size, since the shapes show where it lies.
bool slice_is_beside(const StackedNode& it) {
  return it.keeps_length(0) && it.axis_of(1) == kSharedByAll && it.shared_from(3) &&
         it.has_no_negative(4);
}

bool cell_is_batched(const StackedNode& it) {
  const int batch = it.node.attributes.get<int64_t>("layout", 0) == 0 ? 1 : 0;
  const auto absent_or = [&](size_t index, int axis) {
    return it.node.input(index) == kNoValue || it.axis_of(index) == axis;
  };
  return it.axis_of(0) == batch && absent_or(1, kSharedByAll) && absent_or(2, kSharedByAll) &&
         absent_or(3, kSharedByAll) && absent_or(4, 0) && absent_or(5, batch) &&
         absent_or(6, batch) && it.shared_from(7);
}

bool attention_is_batched(const StackedNode& it) {
  constexpr size_t kMask = 3;
  for (size_t index = 0; index < it.input_count(); ++index) {
    const bool fits = index == kMask ? it.axis_of(index) == kSharedByAll ||
                                           (it.axis_of(index) == 0 && it.input(index).rank() == 4)
                                     : it.node.input(index) == kNoValue || it.axis_of(index) == 0;
    if (!fits) {
      return false;
    }
  }
  return it.axis == 0;
}

/// Its tables are indexed by position if it has positions, and else have a batch of their own.
bool rotation_is_batched(const StackedNode& it) {
  const bool has_positions = it.node.input(3) != kNoValue;
  const int tables = has_positions ? kSharedByAll : 0;
  return it.axis_of(0) == 0 && it.axis_of(1) == tables && it.axis_of(2) == tables &&
         (!has_positions || it.axis_of(3) == 0);
}

std::unordered_map<std::string_view, IndependenceRule> make_independence_rules() {
  using It = const StackedNode&;
  std::unordered_map<std::string_view, IndependenceRule> rules;
  const auto add = [&](std::initializer_list<std::string_view> types, IndependenceRule rule) {
    for (const std::string_view type : types) {
      rules.emplace(type, rule);
    }
  };
  add({"Abs",
       "Acos",
       "Acosh",
       "Add",
       "And",
       "Asin",
       "Asinh",
       "Atan",
       "Atanh",
       "BitShift",
       "BitwiseAnd",
       "BitwiseNot",
       "BitwiseOr",
       "BitwiseXor",
       "Cast",
       "CastLike",
       "Ceil",
       "Celu",
       "Clip",
       "Cos",
       "Cosh",
       "Div",
       "Dropout",
       "Elu",
       "Equal",
       "Erf",
       "Exp",
       "Floor",
       "Gelu",
       "Greater",
       "GreaterOrEqual",
       "HardSigmoid",
       "HardSwish",
       "Identity",
       "IsInf",
       "IsNaN",
       "LeakyRelu",
       "Less",
       "LessOrEqual",
       "Log",
       "Max",
       "Mean",
       "Min",
       "Mish",
       "Mod",
       "Mul",
       "Neg",
       "Not",
       "Or",
       "PRelu",
       "Pow",
       "Reciprocal",
       "Relu",
       "Round",
       "Selu",
       "Shrink",
       "Sigmoid",
       "Sign",
       "Sin",
       "Sinh",
       "Softplus",
       "Softsign",
       "Sqrt",
       "Sub",
       "Sum",
       "Swish",
       "Tan",
       "Tanh",
       "ThresholdedRelu",
       "Where",
       "Xor"},
      stacks_align);
  // A sum over the streams would leave the output no longer than that of one.
  add({"Gemm", "MatMul"}, stacks_align);
  add({"ArgMax", "ArgMin", "DequantizeLinear", "MatMulInteger", "QLinearMatMul", "QuantizeLinear",
       "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
       "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Squeeze", "Transpose",
       "Unsqueeze"},
      shape_tells);
  add({"AveragePool", "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace",
       "GlobalAveragePool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LRN",
       "LpPool", "QLinearConv", "STFT", "SpaceToDepth", "ai.lamina.ImageToTensor",
       "ai.lamina.InstanceNormalization", "ai.lamina.TensorToImage"},
      leads_with_batch);
  // Its indices count through the whole batch.
  add({"MaxPool"}, [](It it) {
    return leads_with_batch(it) && it.node.writes() == std::vector{it.node.outputs[0]};
  });
  add({"Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "TopK"}, [](It it) {
    const bool to_last_axis = it.node.attributes.get<int64_t>("to_last_axis", 0) != 0;
    return it.only_first_is_stacked() &&
           (to_last_axis ? it.axis < it.named_axis() : it.axis != it.named_axis());
  });
  add({"LayerNormalization", "RMSNormalization"},
      [](It it) { return it.only_first_is_stacked() && it.axis < it.named_axis(); });
  add({"CumSum"}, [](It it) {
    return it.only_first_is_stacked() && it.input(1).value.size() == 1 &&
           it.axis != it.resolve(to_integers(it.input(1).value)[0]);
  });
  add({"Trilu"},
      [](It it) { return it.only_first_is_stacked() && it.axis < it.output.rank() - 2; });
  add({"Split", "Tile"}, [](It it) { return it.keeps_length(0) && it.shared_from(1); });
  add({"Pad"},
      [](It it) { return it.keeps_length(0) && it.shared_from(1) && it.has_no_negative(1); });
  add({"Gather"}, [](It it) {
    return it.only_first_is_stacked() || (it.axis_of(0) == kSharedByAll && it.axis_of(1) >= 0);
  });
  add({"Expand"}, [](It it) { return it.is_aligned(0); });
  add({"Flatten", "Reshape"}, reshape_keeps_blocks);
  add({"Concat"}, concat_is_beside);
  add({"Slice"}, slice_is_beside);
  add({"GRU", "LSTM", "RNN"}, cell_is_batched);
  add({"Attention"}, attention_is_batched);
  add({"RotaryEmbedding"}, rotation_is_batched);
  return rules;
}

class IndependenceProof {
 public:
  IndependenceProof(const StreamModel& model, const Tensors& inputs, const StackAxes& axes,
                    int64_t count)
      : graph_(model.graph()),
        count_(count),
        alone_(model.first_facts(inputs)),
        together_(alone_),
        axes_(alone_.size(), kUnrelated) {
    for (size_t id = 0; id < axes_.size(); ++id) {
      if (graph_.values[id].constant) {
        axes_[id] = kSharedByAll;
      }
    }
    for (size_t index = 0; index < axes.size(); ++index) {
      const ValueId id = graph_.inputs[index];
      axes_[id] = axes[index];
      if (axes[index] != kSharedByAll) {
        together_[id].shape[axes[index]] *= count;
      }
    }
  }

  std::optional<StackAxes> run() {
    for (const Node& node : graph_.nodes) {
      // What cannot be evaluated stays unrelated, which does no harm in a branch that is not taken.
      const bool known_alone = evaluate_if_known(node, alone_);
      if (evaluate_if_known(node, together_) && known_alone && !follow(node)) {
        return std::nullopt;
      }
    }
    StackAxes result;
    result.reserve(graph_.outputs.size());
    for (const ValueId id : graph_.outputs) {
      result.push_back(axes_[id]);
    }
    return std::ranges::count(result, kUnrelated) == 0 ? std::optional(result) : std::nullopt;
  }

 private:
  bool follow(const Node& node) {
    if (const ValueId source = handed_on(node, alone_); source != kNoValue) {
      axes_[node.outputs[0]] = source == handed_on(node, together_) ? axes_[source] : kUnrelated;
      return true;
    }
    return std::ranges::all_of(node.outputs, [&](ValueId id) {
      if (id == kNoValue) {
        return true;
      }
      const int axis = axis_by_shape(alone_[id].shape, together_[id].shape);
      if (alone_[id].value && together_[id].value) {
        axes_[id] = repeats(alone_[id].value, together_[id].value, axis) ? axis : kUnrelated;
        return true;
      }
      axes_[id] = axis;
      return keeps_streams_apart({node, alone_, axes_, alone_[id], axis});
    });
  }

  int axis_by_shape(const Shape& alone, const Shape& together) const {
    if (alone.size() != together.size()) {
      return kUnrelated;
    }
    int found = kSharedByAll;
    for (int axis = 0; axis < std::ssize(alone); ++axis) {
      if (alone[axis] != together[axis]) {
        found = found == kSharedByAll && together[axis] == alone[axis] * count_ ? axis : kUnrelated;
      }
    }
    return found;
  }

  /// For a value that planning computes, such as a mask: whether each stream's part is `alone`.
  bool repeats(const Tensor& alone, const Tensor& together, int axis) const {
    if (axis == kUnrelated || alone.dtype() == DType::sequence) {
      return false;
    }
    if (alone.size() == 0) {
      return true;
    }
    const size_t block =
        alone.bytes() / element_count(Sizes(alone.shape()).first(std::max(axis, 0)));
    const size_t copies = axis == kSharedByAll ? 1 : count_;
    for (size_t index = 0; index * block < together.bytes(); ++index) {
      if (std::memcmp(static_cast<const char*>(alone.data()) + index / copies * block,
                      static_cast<const char*>(together.data()) + index * block, block) != 0) {
        return false;
      }
    }
    return true;
  }

  static bool keeps_streams_apart(const StackedNode& it) {
    static const auto rules = make_independence_rules();
    if (it.axis == kUnrelated || it.node.op->is_random()) {
      return false;
    }
    if (it.axis == kSharedByAll) {
      return it.shared_from(0);
    }
    const auto rule = rules.find(it.node.type);
    return rule != rules.end() && rule->second(it);
  }

  const Graph& graph_;
  const int64_t count_;
  Facts alone_;
  Facts together_;
  StackAxes axes_;
};

}  // namespace

std::optional<StackAxes> prove_independence(const StreamModel& model, const Tensors& inputs,
                                            const StackAxes& axes, int64_t count) {
  try {
    return IndependenceProof(model, inputs, axes, count).run();
  } catch (const Error&) {
    return std::nullopt;  // It takes no such batch. If it takes no one stream, a run will tell.
  }
}

}  // namespace lamina
