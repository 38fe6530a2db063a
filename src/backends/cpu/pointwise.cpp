// Elementwise nodes of any type, as a few loops that each chunk of the result goes through in turn.

#include <atomic>
#include <cmath>

#include "backends/cpu/broadcast.h"
#include "backends/cpu/chunks.h"
#include "backends/cpu/typed.h"
#include "base/elements.h"
#include "base/error.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/logic.h"
#include "ops/math.h"

namespace lamina::cpu {
namespace {

/// The loops for one node. Slots number its inputs, and then the results of the loops.
class LoopChain {
 public:
  static constexpr size_t kMostInputs = 12;
  /// An input takes up to two conversions and one operation, and the result three conversions.
  static constexpr size_t kMostSlots = 4 * kMostInputs + 3;

  struct Stage {
    ElementLoop loop;
    std::array<int, 3> slots;
  };

  LoopChain(Isa isa, const Node& node, const Facts& facts) : isa_(isa) {
    for (size_t index = 0; index < std::min(node.inputs.size(), kMostInputs); ++index) {
      const ValueId id = node.inputs[index];
      if (id != kNoValue && node.op->need(index) != Need::shape) {
        arguments_[index] = {static_cast<int>(input_count_), facts[id].dtype};
        inputs_[input_count_++] = id;
      }
    }
    possible_ = node.inputs.size() <= kMostInputs;
    if (possible_) {
      as(compute(node), facts[node.outputs[0]].dtype);
    }
  }

  /// Whether there are kernels for all of it.
  bool is_possible() const { return possible_; }
  std::span<const ValueId> inputs() const { return {inputs_.data(), input_count_}; }
  /// The last gives the result. If there are none, that is the first input.
  std::span<const Stage> stages() const { return {stages_.data(), stage_count_}; }

 private:
  struct Slot {
    int index = 0;
    DType dtype = DType::undefined;
  };

  Slot add(ElementLoop loop, DType result, Slot a, Slot b, Slot c) {
    possible_ = possible_ && loop != nullptr;
    stages_[stage_count_] = {loop, {a.index, b.index, c.index}};
    return {static_cast<int>(input_count_ + stage_count_++), result};
  }

  Slot as(Slot slot, DType dtype) {
    const Conversion conversion(isa_, slot.dtype, dtype);
    for (const ElementLoop loop : conversion.loops()) {
      slot = add(loop, dtype, slot, slot, slot);
    }
    return {slot.index, dtype};
  }

  Slot widened(Slot slot) { return as(slot, computed_as(slot.dtype)); }

  Slot apply(Operation operation, Slot a, Slot b) {
    const DType result = operation >= Operation::less ? DType::boolean : a.dtype;
    return add(loop_for(isa_, operation, a.dtype), result, a, b, b);
  }

  Slot apply(Operation operation, Slot a) { return apply(operation, a, a); }

  Slot refuse() {
    possible_ = false;
    return arguments_[0];
  }

  Slot compute(const Node& node) {
    const Slot a = arguments_[0];
    const Slot b = arguments_[1];
    if (operator_as<Cast>(node) != nullptr) {
      return a;
    }
    if (operator_as<Where>(node) != nullptr) {
      return add(loop_for(isa_, Operation::choose, b.dtype), b.dtype, a, b, arguments_[2]);
    }
    if (const auto* logic = operator_as<Logic>(node)) {
      constexpr std::array kGates{Operation::both, Operation::either, Operation::one_only,
                                  Operation::invert};
      const Operation gate = kGates[static_cast<int>(logic->gate)];
      const Slot first = logic->bitwise ? widened(a) : a;
      return apply(gate, first, gate == Operation::invert ? first : as(b, first.dtype));
    }
    if (a.dtype == DType::uint64 || b.dtype == DType::uint64) {
      return refuse();
    }
    if (const auto* comparison = operator_as<Comparison>(node)) {
      return compare(comparison->relation, widened(a), b);
    }
    if (const auto* test = operator_as<Classify>(node)) {
      return classify(*test, widened(a));
    }
    if (const auto* mod = operator_as<Mod>(node)) {
      const Slot dividend = widened(a);
      return apply(mod->truncates ? Operation::remainder : Operation::modulo, dividend, widened(b));
    }
    if (node.type == "Pow") {
      const bool is_real = is_floating(a.dtype) || is_floating(b.dtype);
      const Slot base = as(a, is_real ? DType::float64 : DType::int64);
      return apply(Operation::power, base, as(b, base.dtype));
    }
    if (const auto* op = operator_as<ElementwiseOperator>(node)) {
      return follow(*op, node);
    }
    for (const auto& [type, operation] : {std::pair("Sin", Operation::sine),
                                          {"Cos", Operation::cosine},
                                          {"Atan", Operation::arc_tangent},
                                          {"Sign", Operation::sign}}) {
      if (node.type == type) {
        return apply(operation, widened(a));
      }
    }
    return refuse();
  }

  Slot compare(Comparison::Relation relation, Slot a, Slot b) {
    using Relation = Comparison::Relation;
    b = as(b, a.dtype);
    if (relation > Relation::equal) {
      std::swap(a, b);
    }
    const bool is_strict = relation == Relation::less || relation == Relation::greater;
    return apply(relation == Relation::equal ? Operation::equal
                 : is_strict                 ? Operation::less
                                             : Operation::less_or_equal,
                 a, b);
  }

  Slot classify(const Classify& test, Slot a) {
    // Nothing is less than itself, which serves where neither infinity is asked for.
    return apply(test.nan                         ? Operation::is_nan
                 : test.positive && test.negative ? Operation::is_infinite
                 : test.positive                  ? Operation::is_highest
                 : test.negative                  ? Operation::is_lowest
                                                  : Operation::less,
                 a);
  }

  /// Follows the instructions that the operator expresses, if each reads only the one before it.
  Slot follow(const ElementwiseOperator& op, const Node& node) {
    std::array<Source, kMostInputs> sources;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      sources[index] = node.inputs[index] != kNoValue ? Source::operand(index) : Source();
    }
    Epilogue epilogue;
    op.express(epilogue, std::span(sources).first(node.inputs.size()));
    Slot last;
    for (size_t index = 0; index < epilogue.code.size() && possible_; ++index) {
      const auto slot_of = [&](Source source) {
        return source.kind == Source::Kind::operand       ? widened(arguments_[source.index])
               : source == Source::instruction(index - 1) ? last
                                                          : refuse();
      };
      const auto& [function, arguments] = epilogue.code[index];
      const auto& [first, second, third] = arguments;
      Slot value = slot_of(first);
      const auto then = [&](Operation operation, Source other) {
        value = apply(operation, value, other.kind == Source::Kind::none ? value : slot_of(other));
      };
      if (function == Function::clip) {
        for (const auto& [operation, bound] :
             {std::pair(Operation::maximum, second), {Operation::minimum, third}}) {
          if (!std::isinf(bound.value)) {
            then(operation, bound);
          }
        }
      } else if (const auto operation = operation_for(function); !operation) {
        refuse();
      } else if (function != Function::multiply || second != Source::immediate(1)) {
        then(*operation, second);
      }
      last = value;
    }
    return last;
  }

  static std::optional<Operation> operation_for(Function function) {
    constexpr std::pair<Function, Operation> kPairs[] = {
        {Function::add, Operation::add},
        {Function::subtract, Operation::subtract},
        {Function::multiply, Operation::multiply},
        {Function::divide, Operation::divide},
        {Function::minimum, Operation::minimum},
        {Function::maximum, Operation::maximum},
        {Function::negate, Operation::negate},
        {Function::absolute, Operation::absolute},
        {Function::square_root, Operation::square_root},
        {Function::log, Operation::log},
        {Function::relu, Operation::relu}};
    const auto* found = std::ranges::find(kPairs, function, &std::pair<Function, Operation>::first);
    return found != std::end(kPairs) ? std::optional(found->second) : std::nullopt;
  }

  Isa isa_;
  bool possible_ = true;
  std::array<Slot, kMostInputs> arguments_;
  std::array<ValueId, kMostInputs> inputs_{};
  size_t input_count_ = 0;
  std::array<Stage, kMostSlots - kMostInputs> stages_{};
  size_t stage_count_ = 0;
};

struct PointwiseKernel {
  bool run_task(const Frame& frame, Range task, ChunkBuffer* buffers) const {
    std::array<const void*, LoopChain::kMostSlots> slots;
    for (int64_t first = task.first; first < task.end(); first += kChunkValues) {
      const Range range{first, std::min(kChunkValues, task.end() - first)};
      size_t slot = 0;
      for (const auto& [address, reader] : inputs) {
        if (first == task.first || !reader.is_uniform()) {
          slots[slot] = reader.read(frame.at<const std::byte>(address), range, buffers[slot]);
        }
        ++slot;
      }
      for (const auto& [loop, from] : stages) {
        void* to = slot + 1 == inputs.size() + stages.size()
                       ? frame.at<std::byte>(output) + first * output_size
                       : buffers[slot].bytes;
        const std::array arguments{slots[from[0]], slots[from[1]], slots[from[2]]};
        if (!loop(arguments.data(), to, range.count)) {
          return false;
        }
        slots[slot++] = to;
      }
    }
    return true;
  }

  void operator()(const Frame& frame) const {
    std::atomic<bool> failed = false;
    frame.team.parallel(tasks.count(), [&](int64_t task, int thread) {
      if (!run_task(frame, tasks[task], frame.scratch<ChunkBuffer>(thread))) {
        failed = true;
      }
    });
    if (failed) {
      fail<InvalidInput>("{}: an integer is divided by zero", node->label());
    }
  }

  const Node* node;
  std::vector<LoopChain::Stage> stages;
  Pieces tasks;
  int64_t output_size;
  Address output;
  std::vector<std::pair<Address, ChunkReader>> inputs;
};

}  // namespace

bool is_pointwise(const Node& node) {
  return is_one_of<Cast, Where, Comparison, Logic, Classify, Pointwise, ElementwiseOperator>(node);
}

bool takes_pointwise(const Node& node, const Facts& facts) {
  return LoopChain(Isa::baseline, node, facts).is_possible();
}

void lower_pointwise(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Isa isa = lowering.kernels.isa;
  const LoopChain chain(isa, node, lowering.builder.facts());
  const ValueId id = node.outputs[0];
  if (chain.stages().empty()) {
    const Placement same = lowering.builder.placement(node.inputs[0]);
    step.read(node.inputs[0], same);
    step.write(id, lowering.builder.place(id, same));
    step.finish("view", nullptr);
    return;
  }
  const Fact& result = lowering.fact(id);
  const Order order = natural_order(lowering, chain.inputs(), result.shape);
  PointwiseKernel kernel{&node,
                         {chain.stages().begin(), chain.stages().end()},
                         Pieces(result.size(), 2 * kTaskValues, 64),
                         static_cast<int64_t>(size_of(result.dtype))};
  kernel.inputs.reserve(chain.inputs().size());
  for (const ValueId input : chain.inputs()) {
    const Placement placement = read_stretched(lowering, step, input, result.shape, order);
    kernel.inputs.emplace_back(
        placement.address,
        ChunkReader(isa, lowering.fact(input).dtype, result.shape, placement.strides, order));
  }
  kernel.output = step.write(id, lowering.builder.allocate(id, strides_in(result.shape, order)));
  step.need_scratch((kernel.inputs.size() + kernel.stages.size()) * sizeof(ChunkBuffer));
  step.finish(operator_as<Cast>(node) != nullptr ? "cast" : "pointwise",
              flushing(std::move(kernel)));
}

}  // namespace lamina::cpu
