// Where(x < t, a, b) is if_negative(x - t, a, b), but for one thing: a NaN in x chooses b in the
// first and gives NaN in the second. So the rewrite needs a b that is NaN wherever x is.

#include <algorithm>
#include <cmath>

#include "ops/logic.h"
#include "ops/registry.h"
#include "passes/tails.h"

namespace lamina {
namespace {

/// Whether a NaN in that argument always gives NaN.
bool keeps_nan(const Instruction& instruction, size_t argument) {
  using enum Function;
  const Source& second = instruction.arguments[1];
  if (instruction.function == power) {
    return argument == 0 && second.kind == Source::Kind::immediate && second.value != 0;
  }
  constexpr std::array kSymmetric{add, subtract, multiply, divide, minimum, maximum};
  return argument == 0 || std::ranges::count(kSymmetric, instruction.function) > 0;
}

class ChoiceWriter {
 public:
  ChoiceWriter(Graph& graph, const PassContext& context)
      : graph_(graph), context_(context), uses_(graph) {}

  void try_at(int index) {
    Node& where = graph_.nodes[index];
    const ValueId condition = where.inputs[0];
    if (uses_.sole_reader(condition) != index || uses_.writer(condition) == Uses::kNone ||
        context_.facts[where.outputs[0]].dtype != DType::float32) {
      return;
    }
    Node& test = graph_.nodes[uses_.writer(condition)];
    const auto* comparison = operator_as<Comparison>(test);
    if (comparison == nullptr || comparison->relation == Relation::equal || !context_.owns(test)) {
      return;
    }
    const bool number_first = static_cast<bool>(graph_.constant(test.inputs[0]));
    const ValueId x = test.inputs[number_first ? 1 : 0];
    const std::optional<float> threshold = number(test.inputs[number_first ? 0 : 1], x);
    if (!threshold || !std::isfinite(*threshold) || !is_nan_with(where.inputs[2], x, kDeepest)) {
      return;
    }
    const Relation relation = comparison->relation;
    const bool is_strict = relation == Relation::less || relation == Relation::greater;
    const bool wants_below = (relation < Relation::equal) != number_first;

    Epilogue code;
    const auto source_of = [&](ValueId id) {
      if (const std::optional<float> value = number(id, x)) {
        return Source::immediate(*value);
      }
      if (std::ranges::count(code.operands, id) == 0) {
        code.operands.push_back(id);
      }
      return Source::operand(std::ranges::find(code.operands, id) - code.operands.begin());
    };
    // x >= t is the opposite of x < t, and x <= t that of t < x.
    Source sign = source_of(x);
    if (wants_below != is_strict) {
      sign = code.emit(Function::subtract, Source::immediate(*threshold), sign);
    } else if (*threshold != 0) {
      sign = code.emit(Function::subtract, sign, Source::immediate(*threshold));
    }
    const Source if_negative = source_of(where.inputs[is_strict ? 1 : 2]);
    const Source otherwise = source_of(where.inputs[is_strict ? 2 : 1]);
    code.emit(Function::if_negative, sign, if_negative, otherwise);

    where.epilogue = std::move(code);
    where.inputs.clear();
    where.op = std::make_shared<const Load>();
    absorb(where, test);
  }

 private:
  using Relation = Comparison::Relation;

  /// The most nodes that are followed back from the second branch.
  static constexpr int kDeepest = 4;

  /// The value of a float32 constant of one element, if it adds no axis to `x`.
  std::optional<float> number(ValueId id, ValueId x) const {
    const Tensor constant = graph_.constant(id);
    const bool fits = constant.size() == 1 && constant.dtype() == DType::float32 &&
                      context_.facts[id].rank() <= context_.facts[x].rank();
    return fits ? std::optional(*constant.data<float>()) : std::nullopt;
  }

  bool is_nan_with(ValueId id, ValueId x, int depth) const {
    const int writer = uses_.writer(id);
    if (id == x || depth == 0 || writer == Uses::kNone ||
        operator_as<Load>(graph_.nodes[writer]) == nullptr) {
      return id == x;
    }
    const Epilogue& epilogue = graph_.nodes[writer].epilogue;
    std::vector<bool> operands;
    operands.reserve(epilogue.operands.size());
    for (const ValueId operand : epilogue.operands) {
      operands.push_back(is_nan_with(operand, x, depth - 1));
    }
    std::vector<bool> results;
    for (const Instruction& instruction : epilogue.code) {
      bool is_nan = false;
      for (size_t argument = 0; argument < instruction.arguments.size(); ++argument) {
        const Source& source = instruction.arguments[argument];
        const bool reads_nan = (source.kind == Source::Kind::operand && operands[source.index]) ||
                               (source.kind == Source::Kind::instruction && results[source.index]);
        is_nan = is_nan || (reads_nan && keeps_nan(instruction, argument));
      }
      results.push_back(is_nan);
    }
    return results.back();
  }

  Graph& graph_;
  const PassContext& context_;
  const Uses uses_;
};

}  // namespace

void express_choices(Graph& graph, const PassContext& context) {
  ChoiceWriter writer(graph, context);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (operator_as<Where>(graph.nodes[index]) != nullptr && context.owns(graph.nodes[index])) {
      writer.try_at(index);
    }
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
