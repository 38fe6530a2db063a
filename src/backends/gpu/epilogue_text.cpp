#include "backends/gpu/epilogue_text.h"

#include <fmt/format.h>

#include <bit>

#include "ops/functions.h"

namespace lamina::gpu {
namespace {

/// The exponent of a power that is quicker and more exact as a product, or 0.
int small_exponent(const Instruction& instruction) {
  const Source& exponent = instruction.arguments[1];
  const bool is_small = instruction.function == Function::power &&
                        exponent.kind == Source::Kind::immediate &&
                        (exponent.value == 2 || exponent.value == 3 || exponent.value == 4);
  return is_small ? static_cast<int>(exponent.value) : 0;
}

/// In primitives. The file's numbers move to `numbers`, and become operands after the tensors.
Epilogue with_numbers_as_operands(const Tail& tail, std::vector<float>& numbers) {
  Epilogue epilogue{tail.code};
  for (Instruction& instruction : epilogue.code) {
    const size_t count = small_exponent(instruction) != 0 ? 1 : instruction.arguments.size();
    for (Source& source : std::span(instruction.arguments).first(count)) {
      if (source.kind == Source::Kind::immediate) {
        numbers.push_back(source.value);
        source = Source::operand(tail.operands.size() + numbers.size() - 1);
      }
    }
  }
  return expand_activations(epilogue, [](Function /*function*/) { return false; });
}

std::string spell(const Source& source) {
  switch (source.kind) {
    case Source::Kind::instruction:
      return fmt::format("t{}", source.index);
    case Source::Kind::operand:
      return fmt::format("o{}", source.index);
    case Source::Kind::immediate:
      return fmt::format("real_of_bits({:#x}u)", std::bit_cast<std::uint32_t>(source.value));
    default:
      return "u";
  }
}

std::string spell(const Instruction& instruction) {
  const FunctionRow& row = row_of(instruction.function);
  std::vector<std::string> arguments(small_exponent(instruction), spell(instruction.arguments[0]));
  if (!arguments.empty()) {
    return fmt::to_string(fmt::join(arguments, " * "));
  }
  for (const Source& source : std::span(instruction.arguments).first(row.arity)) {
    arguments.push_back(spell(source));
  }
  return fmt::format("do_{}({})", row.name, fmt::join(arguments, ", "));
}

}  // namespace

EpilogueText write_epilogue(const Tail& tail) {
  EpilogueText result;
  std::string& text = result.text;
  const Epilogue epilogue = with_numbers_as_operands(tail, result.numbers);
  const size_t tensors = tail.operands.size();

  text += "FUNCTION float finish(float u";
  for (size_t index = 0; index < tensors + result.numbers.size(); ++index) {
    text += fmt::format(", float o{}", index);
  }
  text += ") {\n";
  for (size_t index = 0; index < epilogue.code.size(); ++index) {
    text += fmt::format("  float t{} = {};\n", index, spell(epilogue.code[index]));
  }
  text += epilogue.empty() ? "  return u;\n}\n"
                           : fmt::format("  return t{};\n}}\n", epilogue.code.size() - 1);

  std::string finding;
  std::string loading;
  for (size_t index = 0; index < tensors; ++index) {
    finding += fmt::format(" offsets[{0}] = operand{0}_offset;", index);
    loading += fmt::format(" quads[{0}] = operand{0}_load(offsets[{0}], column);", index);
  }
  std::vector<std::string> lanes;
  for (const char lane : {'x', 'y', 'z', 'w'}) {
    std::string& call = lanes.emplace_back(fmt::format("finish(sum.{}", lane));
    for (size_t index = 0; index < tensors; ++index) {
      call += fmt::format(", quads[{}].{}", index, lane);
    }
    for (size_t index = 0; index < result.numbers.size(); ++index) {
      call += fmt::format(", immediates[{}]", index);
    }
    call += ")";
  }
  text += fmt::format(
      "#define OPERANDS {}\n"
      "#define FIND_OPERANDS(offsets){}\n"
      "#define LOAD_OPERANDS(quads, offsets, column){}\n"
      "#define FINISHED(sum, quads) make4({})\n",
      tensors, finding, loading, fmt::join(lanes, ", "));
  text += "#define EMIT(column, value) { vec4 u_ = value;";
  if (tensors > 0) {
    text += " int p_[OPERANDS]; vec4 o_[OPERANDS]; FIND_OPERANDS(p_) LOAD_OPERANDS(o_, p_, column)";
  }
  text += " y_store((y_offset + (column)) >> 2, FINISHED(u_, o_)); }\n";
  return result;
}

}  // namespace lamina::gpu
