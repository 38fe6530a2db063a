// Fusion as data: a short elementwise program that a node applies to its result before storing it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace lamina {

/// An index into `Graph::values`.
using ValueId = std::int32_t;
constexpr ValueId kNoValue = -1;

/// Elementwise functions of up to three real arguments: a, b and c.
/// `ops/functions.cpp` defines each in one row of a table.
enum class Function : std::uint8_t {
  // Primitives, which every backend that fuses has. NaN in any argument that is used gives NaN.
  add,
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  power,
  if_negative,  // a < 0 ? b : c
  negate,
  absolute,
  square_root,
  exp,
  expm1,
  log,
  log1p,
  tanh,
  erf,
  sigmoid,
  floor,
  ceil,
  round,  // Halves go to the even neighbour.

  // Named activations. A backend may have them, or else takes their expansion into primitives.
  relu,
  clip,          // to [b, c]; c wins where b > c
  leaky_relu,    // with slope b, which also makes it PRelu
  elu,           // with alpha b
  selu,          // with alpha b and gamma c
  celu,          // with alpha b
  hard_sigmoid,  // with alpha b and beta c
  hard_swish,
  softplus,
  softsign,
  swish,  // a sigmoid(a)
  mish,
  gelu,
  gelu_tanh,
};
constexpr int kFunctionCount = static_cast<int>(Function::gelu_tanh) + 1;

/// Where an instruction takes an argument from.
struct Source {
  enum class Kind : std::uint8_t { none, result, instruction, operand, immediate };

  /// What the node's own operator computed.
  static Source result() { return {Kind::result}; }
  static Source instruction(std::size_t index) {
    return {Kind::instruction, static_cast<int>(index)};
  }
  static Source operand(std::size_t index) { return {Kind::operand, static_cast<int>(index)}; }
  static Source immediate(float value) { return {Kind::immediate, 0, value}; }

  bool operator==(const Source&) const = default;

  Kind kind = Kind::none;
  int index = 0;
  float value = 0;
};

struct Instruction {
  Function function;
  std::array<Source, 3> arguments;
};

/// Each instruction reads only earlier ones, and the last gives the node's output.
struct Epilogue {
  bool empty() const { return code.empty(); }

  /// Appends an instruction and gives the source that reads it.
  Source emit(Function function, Source a, Source b = {}, Source c = {}) {
    code.push_back({function, {a, b, c}});
    return Source::instruction(code.size() - 1);
  }

  std::vector<Instruction> code;
  /// Other tensors that the code reads. Each broadcasts into the node's output.
  std::vector<ValueId> operands;
};

}  // namespace lamina
