#include <cmath>

#include "backends/cases.h"
#include "base/elements.h"

namespace lamina::test {
namespace {

DType draw_integer_type(TestModel& m) {
  return m.one_in(3)
             ? m.pick({DType::int8, DType::uint8, DType::int16, DType::uint16, DType::uint32})
             : m.pick({DType::int32, DType::int64});
}

DType draw_number_type(TestModel& m) {
  return m.one_in(2) ? draw_integer_type(m) : m.one_in(4) ? DType::float64 : DType::float32;
}

DType draw_type(TestModel& m) {
  return m.one_in(3) ? m.pick({DType::boolean, DType::float16, DType::bfloat16})
                     : draw_number_type(m);
}

/// One axis may be long enough for several chunks and tasks.
Shape draw_shape(TestModel& m, int64_t least_rank = 1) {
  const int64_t rank = m.between(least_rank, 4);
  Shape shape = m.sizes(rank, 1, rank <= 3 ? 9 : 4);
  if (rank > 0) {
    shape[m.between(0, rank - 1)] =
        m.one_in(4) && rank <= 2 ? m.between(2000, 9000) : m.between(1, 150);
  }
  return shape;
}

int64_t draw_axis(TestModel& m, const Shape& shape) {
  return m.between(-std::ssize(shape), std::ssize(shape) - 1);
}

/// A shape that broadcasts into the given one.
Shape draw_operand_shape(TestModel& m, const Shape& shape) {
  Shape own(shape.begin() + (m.one_in(3) ? m.between(0, std::ssize(shape)) : 0), shape.end());
  for (int64_t& size : own) {
    size = m.one_in(4) ? 1 : size;
  }
  return own;
}

/// Whole numbers, so that there are ties. The axes lie in any order, and one may be reversed.
std::string whole_numbers(TestModel& m, DType dtype, const Shape& shape, int64_t low,
                          int64_t high) {
  const auto rank = std::ssize(shape);
  const bool is_dense = rank == 0 || m.one_in(2);
  const Shape order = m.permutation(rank);
  Shape stored = shape;
  for (int64_t axis = 0; axis < rank && !is_dense; ++axis) {
    stored[order[axis]] = shape[axis];
  }
  const Tensor tensor(dtype, stored);
  store(m.sizes(tensor.size(), low, high), tensor);
  if (is_dense) {
    return m.input(tensor);
  }
  const std::string x = m.node("Transpose", {m.input(tensor)}, {{"perm", order}});
  return m.one_in(3) ? m.node("Slice", {x, m.integers({-1}), m.integers({-1'000'000}),
                                        m.integers({draw_axis(m, shape)}), m.integers({-1})})
                     : x;
}

std::string small_numbers(TestModel& m, DType dtype, const Shape& shape) {
  const int64_t most = dtype == DType::boolean ? 1 : m.pick({3, 100});
  return whole_numbers(m, dtype, shape, dtype == DType::boolean || is_unsigned(dtype) ? 0 : -most,
                       most);
}

std::string indices_into(TestModel& m, const Shape& shape, int64_t size) {
  return whole_numbers(m, m.pick({DType::int32, DType::int64}), shape, -size, size - 1);
}

void gather_slices(TestModel& m) {
  const Shape shape = m.one_in(8) ? Shape{3, 9000} : draw_shape(m);
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  const Shape picks =
      shape[axis] > 20 ? m.sizes(m.between(0, 2), 1, 40) : m.sizes(m.between(0, 2), 1, 3);
  m.output(m.node("Gather",
                  {small_numbers(m, draw_type(m), shape), indices_into(m, picks, shape[axis])},
                  {{"axis", axis}}));
}

/// Indices, the attributes that go with them, and the shape of what they address.
struct DrawnIndices {
  std::string name;
  Attributes attributes;
  Shape addressed;
};

DrawnIndices draw_elements(TestModel& m, const Shape& shape) {
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  Shape picks = shape;
  for (int64_t& size : picks) {
    size = m.one_in(2) ? m.between(1, size) : size;
  }
  picks[axis] += m.between(0, 3);
  return {indices_into(m, picks, shape[axis]), {{"axis", axis}}, picks};
}

DrawnIndices draw_tuples(TestModel& m, const Shape& shape, int64_t shared) {
  const int64_t width = m.between(1, std::ssize(shape) - shared);
  Shape picks(shape.begin(), shape.begin() + shared);
  for (const int64_t size : m.sizes(m.between(0, 2), 1, 5)) {
    picks.push_back(size);
  }
  Shape addressed = picks;
  addressed.insert(addressed.end(), shape.begin() + shared + width, shape.end());
  picks.push_back(1);
  Names parts(width);
  for (int64_t part = 0; part < width; ++part) {
    const int64_t size = shape[shared + part];
    parts[part] = whole_numbers(m, DType::int64, picks, -size, size - 1);
  }
  return {m.node("Concat", parts, {{"axis", int64_t{-1}}}), {}, addressed};
}

void gather_elements(TestModel& m) {
  const Shape shape = draw_shape(m);
  const DrawnIndices indices = draw_elements(m, shape);
  m.output(m.node("GatherElements", {small_numbers(m, draw_type(m), shape), indices.name},
                  indices.attributes));
}

void gather_tuples(TestModel& m) {
  const Shape shape = draw_shape(m);
  const int64_t shared = m.between(0, std::ssize(shape) - 1);
  const DrawnIndices indices = draw_tuples(m, shape, shared);
  m.output(m.node("GatherND", {small_numbers(m, draw_type(m), shape), indices.name},
                  {{"batch_dims", shared}}));
}

void scatter_at_indices(TestModel& m) {
  const Shape shape = draw_shape(m);
  const bool tuples = m.one_in(2);
  DrawnIndices indices = tuples ? draw_tuples(m, shape, 0) : draw_elements(m, shape);
  const std::string reduction = m.pick({"none", "none", "add", "mul", "max", "min"});
  const DType dtype = reduction == "none"
                          ? draw_type(m)
                          : m.pick({DType::float32, DType::float64, DType::int32, DType::int64});
  indices.attributes.set("reduction", reduction);
  const std::string data = small_numbers(m, dtype, shape);
  m.output(m.node(tuples ? "ScatterND" : "ScatterElements",
                  {data, indices.name, small_numbers(m, dtype, indices.addressed)},
                  indices.attributes));
}

void cast_to_any_type(TestModel& m) {
  const std::string x = small_numbers(m, draw_type(m), draw_shape(m, 0));
  m.output(m.node("Cast", {x}, {{"to", static_cast<int64_t>(draw_type(m))}}));
  m.output(m.node("CastLike", {x, small_numbers(m, draw_type(m), {2})}));
}

void compare_and_choose(TestModel& m) {
  const Shape shape = draw_shape(m, 0);
  const auto operand = [&](DType dtype) {
    return small_numbers(m, dtype, draw_operand_shape(m, shape));
  };
  const DType compared = draw_type(m);
  std::string condition =
      m.node(m.pick({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}),
             {operand(compared), operand(compared)});
  m.output(condition);
  condition =
      m.node(m.pick({"And", "Or", "Xor"}), {m.node("Not", {condition}), operand(DType::boolean)});
  const DType chosen = draw_type(m);
  m.output(m.node("Where", {condition, operand(chosen), operand(chosen)}));
}

void typed_arithmetic(TestModel& m) {
  const Shape shape = draw_shape(m, 0);
  const DType dtype = draw_number_type(m);
  const auto operand = [&] { return small_numbers(m, dtype, draw_operand_shape(m, shape)); };
  const std::string x = operand();
  m.output(m.node(m.pick({"Add", "Sub", "Mul"}), {x, operand()}));
  m.output(m.node(m.pick({"Min", "Max", "Sum"}),
                  m.one_in(4) ? Names{x} : Names{x, operand(), operand()}));
  m.output(m.node(m.pick({"Neg", "Abs", "Sign", "Relu"}), {x}));
  const auto bound = [&] { return m.one_in(3) ? "" : small_numbers(m, dtype, {}); };
  m.output(m.node("Clip", {x, bound(), bound()}));
  const bool is_negative = !is_unsigned(dtype) && m.one_in(2);
  const std::string divisor = whole_numbers(m, dtype, draw_operand_shape(m, shape),
                                            is_negative ? -9 : 1, is_negative ? -1 : 9);
  m.output(m.node("Div", {x, divisor}));
  m.output(m.node("Mod", {x, divisor}, {{"fmod", m.between(0, 1)}}));
  const DType exponents = m.pick({DType::int32, DType::int64, DType::float32});
  m.output(
      m.node("Pow", {divisor, whole_numbers(m, exponents, draw_operand_shape(m, shape), -2, 9)}));
  if (!is_floating(dtype)) {
    m.output(m.node(m.pick({"BitwiseAnd", "BitwiseOr", "BitwiseXor"}),
                    {m.node("BitwiseNot", {x}), operand()}));
  }
}

void trigonometry(TestModel& m) {
  const std::string x = m.node(
      "Mul", {m.input_in_any_layout(draw_shape(m, 0)), m.scalar(m.pick({1.F, 64.F, 0x1p25F}))});
  m.output(m.node(m.pick({"Sin", "Cos", "Atan"}), {x}));
}

void arg_best(TestModel& m) {
  const Shape shape = draw_shape(m);
  m.output(m.node(m.pick({"ArgMax", "ArgMin"}), {small_numbers(m, draw_type(m), shape)},
                  {{"axis", draw_axis(m, shape)},
                   {"keepdims", m.between(0, 1)},
                   {"select_last_index", m.between(0, 1)}}));
}

void top_k(TestModel& m) {
  const Shape shape = draw_shape(m);
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  const int64_t k = m.between(1, m.one_in(2) ? shape[axis] : std::min<int64_t>(shape[axis], 5));
  const Names results = m.nodes("TopK", {small_numbers(m, draw_type(m), shape), m.integers({k})}, 2,
                                {{"axis", axis}, {"largest", m.between(0, 1)}});
  const int64_t unread = m.between(0, 3);
  for (const int64_t index : {0, 1}) {
    if (index != unread) {
      m.output(results[index]);
    }
  }
}

/// Whole numbers bring ties of score and of overlap, and boxes of no area.
void suppression(TestModel& m) {
  const int64_t batch = m.between(1, 2);
  const int64_t count = m.between(1, 200);
  const Shape corners{batch, count, 4};
  const std::string boxes =
      m.one_in(2) ? m.input(corners) : whole_numbers(m, DType::float32, corners, -4, 12);
  const DType dtype = m.pick({DType::float32, DType::float16});
  Names inputs{boxes, whole_numbers(m, dtype, {batch, m.between(1, 3), count}, -20, 20),
               m.integers({m.pick<int64_t>({1, 17, 1000})}),
               m.scalar(m.pick({0.F, 0.25F, 0.5F, 1.F}))};
  if (m.one_in(2)) {
    inputs.push_back(m.scalar(-10));
  }
  m.output(m.node("NonMaxSuppression", inputs, {{"center_point_box", m.between(0, 1)}}));
}

void cumulative_sum(TestModel& m) {
  const Shape shape = draw_shape(m);
  const DType dtype = m.pick({DType::float32, DType::float64, DType::int32, DType::int64});
  m.output(m.node("CumSum", {small_numbers(m, dtype, shape), m.integers({draw_axis(m, shape)})},
                  {{"exclusive", m.between(0, 1)}, {"reverse", m.between(0, 1)}}));
}

void triangle(TestModel& m) {
  Names inputs{small_numbers(m, draw_type(m), draw_shape(m, 2))};
  if (!m.one_in(4)) {
    inputs.push_back(whole_numbers(m, DType::int64, {}, -12, 12));
  }
  m.output(m.node("Trilu", inputs, {{"upper", m.between(0, 1)}}));
}

std::string reduce_some_axes(TestModel& m, const std::string& type, const std::string& x,
                             const Shape& shape) {
  Shape axes = m.permutation(std::ssize(shape));
  axes.resize(m.between(0, std::ssize(shape)));
  return m.node(type, {x, m.integers(axes)},
                {{"keepdims", m.between(0, 1)}, {"noop_with_empty_axes", m.between(0, 1)}});
}

void typed_reduce(TestModel& m) {
  Shape shape = draw_shape(m, 0);
  if (m.one_in(8)) {
    shape.push_back(0);
  }
  const DType dtype = draw_number_type(m);
  const std::string x = small_numbers(m, dtype, shape);
  for (const char* type : {"ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"}) {
    m.output(reduce_some_axes(m, type, x, shape));
  }
  m.output(reduce_some_axes(m, "ReduceProd", whole_numbers(m, dtype, shape, -1, 1), shape));
  m.output(reduce_some_axes(m, m.pick({"ReduceMax", "ReduceMin"}),
                            small_numbers(m, draw_type(m), shape), shape));
}

void spelled_reduce(TestModel& m) {
  const Shape shape = draw_shape(m);
  const std::string x = small_numbers(m, DType::float32, shape);
  m.output(reduce_some_axes(m, "ReduceLogSumExp", x, shape));
  m.output(reduce_some_axes(m, "ReduceLogSum", m.node("Abs", {x}), shape));
  m.output(m.node("LpNormalization", {x}, {{"axis", draw_axis(m, shape)}, {"p", m.between(1, 2)}}));
}

void einsum_of_any_terms(TestModel& m) {
  const Shape sizes = m.sizes(6, 2, 5);
  const Shape unnamed = m.sizes(m.one_in(3) ? m.between(1, 2) : 0, 2, 3);
  std::string equation;
  Names inputs;
  for (int64_t count = m.pick({1, 2, 2, 2, 3}); count > 0; --count) {
    Shape shape = draw_operand_shape(m, unnamed);
    equation += unnamed.empty() ? "" : "...";
    // Now and then a letter repeats.
    Shape letters = m.one_in(6) ? m.sizes(3, 0, 2) : m.permutation(6);
    const bool may_broadcast = letters.size() == 6;
    letters.resize(std::min(m.between(0, 5), std::ssize(letters)));
    for (const int64_t letter : letters) {
      equation += static_cast<char>('a' + letter);
      shape.push_back(may_broadcast && m.one_in(8) ? 1 : sizes[letter]);
    }
    const bool is_weight = m.one_in(3) && !(count == 1 && m.feeds().empty());
    inputs.push_back(is_weight ? m.constant(shape) : m.input_in_any_layout(shape));
    equation += count > 1 ? "," : "";
  }
  std::string result = unnamed.empty() ? "->" : "->...";
  for (const int64_t letter : m.permutation(6)) {
    const auto label = static_cast<char>('a' + letter);
    if (equation.find(label) != std::string::npos && m.one_in(2)) {
      result += label;
    }
  }
  m.output(m.node("Einsum", inputs, {{"equation", equation + (m.one_in(6) ? "" : result)}}));
}

/// All of it is exact in 16 bits, so it does not matter where results are rounded.
void half_precision(TestModel& m) {
  const DType dtype = m.pick({DType::float16, DType::bfloat16});
  const auto weight = [&](const Shape& shape) {
    const Tensor tensor(dtype, shape);
    store(m.sizes(tensor.size(), -1, 1), tensor);
    return m.constant(tensor);
  };
  const int64_t rows = m.between(1, 20);
  const int64_t depth = m.between(1, 30);
  const std::string table = m.node("Gather", {weight({7, depth}), indices_into(m, {rows}, 7)});
  std::string x = m.node("Add", {table, whole_numbers(m, dtype, {rows, depth}, -1, 1)});
  x = m.node("MatMul", {x, weight({depth, 9})});
  if (m.one_in(3)) {
    m.output(x);
  }
  x = m.node("Reshape", {m.node("Relu", {m.node("Transpose", {x})}), m.node("Shape", {x})});
  x = m.node("Concat", {x, m.one_in(2) ? weight({2, 9}) : whole_numbers(m, dtype, {2, 9}, -9, 9)},
             {{"axis", int64_t{0}}});
  x = m.node("Cast", {x},
             {{"to", static_cast<int64_t>(m.pick({dtype, DType::float32, DType::float16}))}});
  m.output(m.node("ReduceMax", {m.node("Neg", {x}), m.integers({1})}));
  m.output(m.node("CastLike", {m.node("ArgMax", {x}), x}));
}

void permute_any_size(TestModel& m) {
  Shape shape = m.sizes(m.between(2, 5), 1, 4);
  for (int count = 0; count < 2; ++count) {
    shape[m.between(0, std::ssize(shape) - 1)] = m.pick({2, 3, 8, 17, 33, 70, 150});
  }
  const DType dtype = m.pick({DType::uint8, DType::int16, DType::int32, DType::int64});
  const std::string x = whole_numbers(m, dtype, draw_operand_shape(m, shape), 0, 30'000);
  m.output(m.node("Transpose", {m.node("Expand", {x, m.integers(shape)})},
                  {{"perm", m.permutation(std::ssize(shape))}}));
}

}  // namespace

std::vector<Case> typed_cases() {
  return {
      {"gather", gather_slices, "gather"},
      {"gather_elements", gather_elements, "gather"},
      {"gather_tuples", gather_tuples, "gather"},
      {"scatter", scatter_at_indices, "scatter"},
      {"cast", cast_to_any_type, "cast"},
      {"compare_and_choose", compare_and_choose, "pointwise"},
      {"typed_arithmetic", typed_arithmetic, "pointwise"},
      {"trigonometry", trigonometry, "pointwise"},
      {"arg_best", arg_best, "arg_best"},
      {"top_k", top_k, "top_k"},
      {"suppression", suppression, "NonMaxSuppression"},
      {"cumulative_sum", cumulative_sum, "cumulative_sum"},
      {"triangle", triangle, "triangle"},
      {"typed_reduce", typed_reduce, "reduce"},
      {"spelled_reduce", spelled_reduce, "reduce"},
      {"einsum", einsum_of_any_terms, "matmul"},
      {"half_precision", half_precision, "matmul"},
      {"permute_any_size", permute_any_size, "copy"},
  };
}

}  // namespace lamina::test
