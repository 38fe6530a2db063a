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

  using Factors = std::vector<Source>;

  /// Multiplies `number` by the immediates in a product, and lists its other factors. It does not
  /// look into `x`.
  void factorize(Source source, Source x, double& number, Factors& factors, int depth = 4) const {
    const Instruction* product =
        source == x || depth == 0 ? nullptr : call(source, Function::multiply);
    const Instruction* power = source == x ? nullptr : call(source, Function::power);
    if (product != nullptr) {
      factorize(product->arguments[0], x, number, factors, depth - 1);
      factorize(product->arguments[1], x, number, factors, depth - 1);
    } else if (power != nullptr && (power->arguments[1] == Source::immediate(2) ||
                                    power->arguments[1] == Source::immediate(3))) {
      factors.insert(factors.end(), static_cast<size_t>(power->arguments[1].value),
                     power->arguments[0]);
    } else if (source.kind == Source::Kind::immediate) {
      number *= source.value;
    } else {
      factors.push_back(source);
    }
  }

  /// Whether it is sqrt(2 / pi) (x + 0.044715 x^3), however the factors are shared out.
  bool is_gelu_cubic(Source source, Source x) const {
    double outer = 1;
    Factors factors;
    factorize(source, x, outer, factors);
    const auto outer_power = std::erase(factors, x);
    const Instruction* sum = factors.size() == 1 ? call(factors[0], Function::add) : nullptr;
    if (sum == nullptr) {
      return false;
    }
    const double linear = std::sqrt(2 / std::numbers::pi);
    const auto is_term = [&](Source term, double coefficient, size_t power) {
      double number = outer;
      Factors own;
      factorize(term, x, number, own);
      return std::erase(own, x) + outer_power == power && own.empty() &&
             is_near(Source::immediate(static_cast<float>(number)), coefficient);
    };
    return std::ranges::any_of(std::array{0, 1}, [&](int side) {
      return is_term(sum->arguments[side], linear, 1) &&
             is_term(sum->arguments[1 - side], 0.044715 * linear, 3);
    });
  }

  /// The kind of GELU that x * gate / 2 is.
  std::optional<Function> doubled_gelu(Source x, Match gate) const {
    const Match curve = beside(gate, Function::add, 1);
    if (beside(argument(curve, Function::erf), Function::multiply, 1 / std::numbers::sqrt2) == x) {
      return Function::gelu;
    }
    const Match cubic = argument(curve, Function::tanh);
    return cubic && is_gelu_cubic(*cubic, x) ? std::optional(Function::gelu_tanh) : std::nullopt;
  }

  /// The activation of x that x * gate is.
  std::optional<Function> gated(Source x, Source gate) const {
    if (argument(gate, Function::sigmoid) == x) {
      return Function::swish;
    }
    if (argument(argument(gate, Function::tanh), Function::softplus) == x) {
      return Function::mish;
    }
    if (const auto gelu = doubled_gelu(x, beside(gate, Function::multiply, 0.5))) {
      return gelu;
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
      if (halved != nullptr) {
        if (const auto gelu = doubled_gelu(halved->arguments[side], halved->arguments[1 - side])) {
          return Instruction{*gelu, {halved->arguments[side]}};
        }
      }
      if (product == nullptr) {
        continue;
      }
      const Source x = product->arguments[side];
      const Source gate = product->arguments[1 - side];
      if (const std::optional<Function> function = gated(x, gate)) {
        return Instruction{*function, {x}};
      }
      if (const Match whole = beside(x, Function::multiply, 0.5)) {
        if (const auto gelu = doubled_gelu(*whole, gate)) {
          return Instruction{*gelu, {*whole}};
        }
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
