#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "passes/passes.h"

namespace lamina {
namespace {

/// Exporters round the same constant in different ways.
bool is_near(Source source, double value) {
  return source.kind == Source::Kind::immediate && std::abs(source.value / value - 1) < 3e-7;
}

/// Questions about what an epilogue's instructions compute. A question about nothing gives nothing,
/// so that they nest.
class Matcher {
 public:
  using Match = std::optional<Source>;

  explicit Matcher(const Epilogue& epilogue) : epilogue_(epilogue) {}

  const Instruction* call(Match source, Function function) const {
    const bool is_call = source && source->kind == Source::Kind::instruction &&
                         epilogue_.code[source->index].function == function;
    return is_call ? &epilogue_.code[source->index] : nullptr;
  }

  /// The x in function(x).
  Match argument(Match source, Function function) const {
    const Instruction* instruction = call(source, function);
    return instruction != nullptr ? Match(instruction->arguments[0]) : std::nullopt;
  }

  /// The x in x + value or x * value, in either order; x / (1 / value) counts as the second.
  Match beside(Match source, Function function, double value) const {
    if (const Instruction* instruction = call(source, function)) {
      for (const int side : {0, 1}) {
        if (is_near(instruction->arguments[side], value)) {
          return instruction->arguments[1 - side];
        }
      }
    }
    const Instruction* quotient = call(source, Function::divide);
    if (function == Function::multiply && quotient != nullptr &&
        is_near(quotient->arguments[1], 1 / value)) {
      return quotient->arguments[0];
    }
    return std::nullopt;
  }

  /// The x in 1 + erf(x / sqrt 2).
  Match gelu_gate(Match source) const {
    return beside(argument(beside(source, Function::add, 1), Function::erf), Function::multiply,
                  1 / std::numbers::sqrt2);
  }

  /// The activation of x that x * gate is.
  std::optional<Function> gated(Source x, Source gate) const {
    if (argument(gate, Function::sigmoid) == x) {
      return Function::swish;
    }
    if (argument(argument(gate, Function::tanh), Function::softplus) == x) {
      return Function::mish;
    }
    if (gelu_gate(beside(gate, Function::multiply, 0.5)) == x) {
      return Function::gelu;
    }
    const Instruction* hard = call(gate, Function::hard_sigmoid);
    if (hard != nullptr && hard->arguments[0] == x && is_near(hard->arguments[1], 1.0 / 6) &&
        is_near(hard->arguments[2], 0.5)) {
      return Function::hard_swish;
    }
    return std::nullopt;
  }

  std::optional<Instruction> activation(Source source) const {
    const Instruction* product = call(source, Function::multiply);
    const Instruction* halved = call(beside(source, Function::multiply, 0.5), Function::multiply);
    for (const int side : {0, 1}) {
      if (halved != nullptr && gelu_gate(halved->arguments[1 - side]) == halved->arguments[side]) {
        return Instruction{Function::gelu, {halved->arguments[side]}};
      }
      if (product == nullptr) {
        continue;
      }
      const Source x = product->arguments[side];
      const Source gate = product->arguments[1 - side];
      if (const std::optional<Function> function = gated(x, gate)) {
        return Instruction{*function, {x}};
      }
      if (const Match whole = beside(x, Function::multiply, 0.5);
          whole && whole == gelu_gate(gate)) {
        return Instruction{Function::gelu, {*whole}};
      }
    }
    return std::nullopt;
  }

 private:
  const Epilogue& epilogue_;
};

void remove_unread_instructions(Epilogue& epilogue) {
  std::vector<bool> read(epilogue.code.size());
  read.back() = true;
  for (size_t index = read.size(); index-- > 0;) {
    for (const Source& source : epilogue.code[index].arguments) {
      if (read[index] && source.kind == Source::Kind::instruction) {
        read[source.index] = true;
      }
    }
  }
  std::vector<Instruction> kept;
  std::vector<int> position(read.size());
  for (size_t index = 0; index < read.size(); ++index) {
    if (read[index]) {
      position[index] = std::ssize(kept);
      kept.push_back(epilogue.code[index]);
      for (Source& source : kept.back().arguments) {
        if (source.kind == Source::Kind::instruction) {
          source.index = position[source.index];
        }
      }
    }
  }
  epilogue.code = std::move(kept);
}

}  // namespace

void name_activations(Graph& graph, const PassContext& context) {
  for (Node& node : graph.nodes) {
    Epilogue& epilogue = node.epilogue;
    if (epilogue.empty() || !context.owns(node)) {
      continue;
    }
    for (size_t index = 0; index < epilogue.code.size(); ++index) {
      if (const auto named = Matcher(epilogue).activation(Source::instruction(index))) {
        epilogue.code[index] = *named;
      }
    }
    remove_unread_instructions(epilogue);
  }
}

}  // namespace lamina
