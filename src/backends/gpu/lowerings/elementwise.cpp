// Nodes whose every result follows from the elements at its own position.

#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/accessors.h"
#include "backends/gpu/lowerings/families.h"
#include "base/elements.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/fused_attention.h"
#include "ops/logic.h"
#include "ops/normalization.h"

namespace lamina::gpu {
namespace {

/// That of the operand which it would cost most to read in another.
Layout layout_for(Lowering& lowering, ValueId result, std::span<const Array> operands) {
  const Shape& shape = lowering.fact(result).shape;
  const Array& leader = *std::ranges::max_element(operands, {}, [&](const Array& operand) {
    int64_t distinct = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      distinct *= operand.strides[axis] != 0 ? shape[axis] : 1;
    }
    const Buffer& buffer = lowering.builder.buffer(operand.address);
    return std::pair(distinct, operand.is_padded && buffer.role != Buffer::Role::constant);
  });
  return lowering.free_layout(result, Layout::like(shape, leader.strides));
}

void add_tail_alone(Lowering& lowering, StepWriter& step, ValueId result, const Tail& tail) {
  const Layout layout = layout_for(lowering, result, tail.operands);
  Call call("elementwise");
  call.walk(lowering.fact(result).shape, layout.row_axes, layout.lane_axis);
  call.define("HAS_INPUT", 0);
  call.emit(step.write(result, lowering.allocate(result, layout)), tail);
  call.launch_for_quads();
  step.add(std::move(call));
}

void lower_load(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  add_tail_alone(lowering, step, node.outputs[0], step.tail(node));
  step.finish("elementwise");
}

bool takes_batch_normalization(const Node& node, const Facts& facts) {
  return std::ranges::all_of(node.inputs,
                             [&](ValueId id) { return facts[id].dtype == DType::float32; });
}

/// With statistics that are no constants. Any other has become a `Load`.
void lower_batch_normalization(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  std::vector<Array> operands{step.read(node.inputs[0])};
  for (const ValueId id : std::span(node.inputs).subspan(1)) {
    operands.push_back(by_channel(step.read(id), operands[0].strides.size()));
  }
  enum Input : std::uint8_t { data, scale, bias, mean, variance };
  Epilogue head;
  const Source epsilon = Source::immediate(operator_as<BatchNormalization>(node)->epsilon);
  const Source deviation = head.emit(Function::square_root,
                                     head.emit(Function::add, Source::operand(variance), epsilon));
  const Source factor = head.emit(Function::divide, Source::operand(scale), deviation);
  const Source centred =
      head.emit(Function::subtract, Source::operand(data), Source::operand(mean));
  head.emit(Function::add, head.emit(Function::multiply, centred, factor), Source::operand(bias));
  Tail tail = step.tail(node);
  tail.prepend(head, operands);
  add_tail_alone(lowering, step, node.outputs[0], tail);
  step.finish("batch_normalization");
}

bool is_real_type(DType dtype) {
  return Array{.stored = dtype}.is_real();
}

/// Whether NAME_index gives its elements exactly, or for int64 those that an int holds.
bool is_index_type(DType dtype) {
  constexpr std::array kTypes{DType::boolean, DType::uint8, DType::int8, DType::uint16,
                              DType::int16,   DType::int32, DType::int64};
  return std::ranges::count(kTypes, dtype) > 0;
}

/// Whether NAME_real reads it.
bool is_readable(DType dtype) {
  return is_real_type(dtype) || !is_floating(dtype);
}

bool is_power(const Node& node) {
  return node.type == "Pow" && operator_as<ElementwiseOperator>(node) != nullptr;
}

bool takes_power(const Node& node, const Facts& facts) {
  return takes_floats(node, facts) && is_readable(facts[node.inputs[1]].dtype);
}

/// With an exponent of another type. Any other has become a `Load`.
void lower_power(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  add_tail_alone(lowering, step, node.outputs[0],
                 {{{Function::power, {Source::operand(0), Source::operand(1)}}},
                  {step.stretched(node.inputs[0], shape), step.stretched(node.inputs[1], shape)}});
  step.finish("elementwise");
}

bool takes_cast(const Node& node, const Facts& facts) {
  const DType from = facts[node.inputs[0]].dtype;
  const DType to = facts[node.outputs[0]].dtype;
  return from == to || (is_real_type(to) && is_readable(from));
}

void lower_cast(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const ValueId id = node.outputs[0];
  const Array x = step.read(node.inputs[0]);
  const Layout layout = layout_for(lowering, id, {&x, 1});
  step.add(
      copy_call(lowering.fact(id).shape, x, step.write(id, lowering.allocate(id, layout)), layout));
  step.finish("cast");
}

bool takes_logic(const Node& node, const Facts& facts) {
  const DType dtype = facts[node.inputs[0]].dtype;
  if (operator_as<Classify>(node) != nullptr) {
    return is_real_type(dtype);
  }
  return operator_as<Comparison>(node) != nullptr ? is_real_type(dtype) || is_index_type(dtype)
                                                  : dtype == DType::boolean;
}

/// The RULE of logic.kernel.
std::string rule_of(const Node& node, DType dtype) {
  if (const auto* logic = operator_as<Logic>(node)) {
    constexpr std::array kGates{"&&", "||", "!="};
    return logic->gate == Logic::Gate::invert
               ? "to_word(a_element(p) == 0u)"
               : fmt::format("to_word((a_element(p) != 0u) {} (b_element(q) != 0u))",
                             kGates[static_cast<int>(logic->gate)]);
  }
  if (const auto* test = operator_as<Classify>(node)) {
    return fmt::format("to_word(is_of_class(a_real(p), {}, {}, {}))", test->nan, test->positive,
                       test->negative);
  }
  if (const auto* comparison = operator_as<Comparison>(node)) {
    constexpr std::array kRelations{"<", "<=", "==", ">=", ">"};
    const char* sign = kRelations[static_cast<int>(comparison->relation)];
    if (dtype == DType::int64) {
      return fmt::format("to_word(order_of_int64(a_element(p), b_element(q)) {} 0)", sign);
    }
    return is_real_type(dtype)
               ? fmt::format("to_word(are_numbers(a_real(p), b_real(q)) && a_real(p) {} b_real(q))",
                             sign)
               : fmt::format("to_word(a_index(p) {} b_index(q))", sign);
  }
  return "(a_element(p) != 0u ? b_element(q) : c_element(r))";
}

void lower_logic(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const ValueId id = node.outputs[0];
  const Shape& shape = lowering.fact(id).shape;
  std::vector<Array> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) {
    inputs.push_back(step.stretched(input, shape));
  }
  const Layout layout = layout_for(lowering, id, inputs);
  const Array y = step.write(id, lowering.allocate(id, layout));
  Call call("logic");
  call.walk(shape, layout.row_axes, layout.lane_axis);
  call.define("INPUTS", std::ssize(inputs));
  call.define("ELEMENT", element_type(y.stored));
  call.define("RULE", rule_of(node, lowering.fact(node.inputs[0]).dtype));
  for (size_t index = 0; index < inputs.size(); ++index) {
    call.bind_and_follow(std::string(1, "abc"[index]), inputs[index], Call::Use::read_elements);
  }
  call.bind_and_follow("y", y, Call::Use::write);
  call.launch_for_quads();
  step.add(std::move(call));
  step.finish("logic");
}

}  // namespace

Array by_channel(Array array, size_t rank) {
  const int64_t stride = array.strides[0];
  array.strides.assign(rank, 0);
  array.strides[1] = stride;
  return array;
}

std::vector<Family> elementwise_families() {
  return {
      {is_one_of<Load>, takes_all, lower_load},
      {is_one_of<Outline>, takes_all, [](Lowering& /*lowering*/, const Node& /*node*/) {}},
      {is_one_of<BatchNormalization>, takes_batch_normalization, lower_batch_normalization, true},
      {is_power, takes_power, lower_power},
      {is_one_of<Cast>, takes_cast, lower_cast},
      {is_one_of<Classify, Comparison, Logic, Where>, takes_logic, lower_logic}};
}

}  // namespace lamina::gpu
