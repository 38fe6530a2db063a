#include "ops/matmul.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/lowerings/product.h"

namespace lamina::gpu {
namespace {

/// One side of a product, as the file has it.
struct Factor {
  ValueId id;
  /// Where the rows and the columns of its matrices are among its axes. A vector lacks one.
  int row_axis;
  int column_axis;
};

struct Factors {
  Factors(const Node& node, const Facts& facts) {
    const auto* gemm = operator_as<Gemm>(node);
    const auto factor = [&](size_t input, bool is_transposed) {
      const int last = static_cast<int>(facts[node.inputs[input]].rank()) - 1;
      const bool swaps = is_transposed || (last == 0 && input == 1);
      return Factor{node.inputs[input], swaps ? last : last - 1, swaps ? last - 1 : last};
    };
    a = factor(0, gemm != nullptr && gemm->transpose_a);
    b = factor(1, gemm != nullptr && gemm->transpose_b);
    depth = facts[a.id].shape[a.column_axis];
  }

  Factor a{};
  Factor b{};
  int64_t depth = 0;
};

bool takes_matmul(const Node& node, const Facts& facts) {
  const int64_t depth = Factors(node, facts).depth;
  return takes_floats(node, facts) && is_short_enough(1, depth);
}

/// With quads along its columns.
Array read_factor(Lowering& lowering, StepWriter& step, const Factor& factor) {
  Layout layout{row_major(lowering.fact(factor.id).shape.size()), factor.column_axis};
  std::erase(layout.row_axes, factor.column_axis);
  return step.read(factor.id, lowering.with_quads(factor.id, layout));
}

/// For each axis of the product, whose last two stay at zero.
Strides batch_strides(const Fact& factor, const Array& array, const Shape& product) {
  const size_t own = std::max<size_t>(factor.shape.size(), 2) - 2;
  Strides strides =
      broadcast_strides(Sizes(factor.shape).first(own), Sizes(array.strides).first(own),
                        Sizes(product).first(product.size() - 2));
  strides.resize(product.size(), 0);
  return strides;
}

void prepend_gemm_terms(Tail& tail, StepWriter& step, const Node& node, const Shape& shape) {
  const Gemm& gemm = *operator_as<Gemm>(node);
  Epilogue head;
  std::vector<Array> operands;
  const auto scaled = [&](Source source, float factor) {
    return factor == 1 ? source : head.emit(Function::multiply, source, Source::immediate(factor));
  };
  const Source product = scaled(Source::result(), gemm.alpha);
  if (node.input(2) != kNoValue && gemm.beta != 0) {
    operands.push_back(step.stretched(node.inputs[2], shape));
    head.emit(Function::add, product, scaled(Source::operand(0), gemm.beta));
  }
  tail.prepend(head, operands);
}

void lower_matmul(Lowering& lowering, const Node& node) {
  const auto [a, b, depth] = Factors(node, lowering.builder.facts());
  const Fact& right = lowering.fact(b.id);
  const Shape& result = lowering.fact(node.outputs[0]).shape;

  // The walk has the axes that a vector takes away from the result.
  const bool has_rows = a.row_axis != kNoAxis;
  const bool has_columns = b.column_axis != kNoAxis;
  std::vector<bool> is_new(result.size() - has_rows - has_columns);
  Shape shape(result.begin(), result.begin() + std::ssize(is_new));
  is_new.insert(is_new.end(), {!has_rows, !has_columns});
  shape.push_back(has_rows ? lowering.fact(a.id).shape[a.row_axis] : 1);
  shape.push_back(has_columns ? right.shape[b.column_axis] : 1);
  const int last = static_cast<int>(shape.size()) - 1;

  StepWriter step(lowering, node);
  Array rows = read_factor(lowering, step, a);
  const int64_t row_pitch = has_rows ? rows.strides[a.row_axis] : 0;
  rows.strides = batch_strides(lowering.fact(a.id), rows, shape);
  rows.strides[last - 1] = row_pitch;

  // One matrix for the whole batch makes that more rows.
  const bool is_shared = right.rank() <= 2;
  const bool is_packed = is_shared && depth > 0 && lowering.builder.graph().constant(b.id);
  Array columns;
  int64_t pitch = divide_up(shape[last], kLanes);
  if (is_packed) {
    const Strides strides = dense_strides(right.shape);
    columns = packed(lowering, b.id, kNoValue,
                     {.block_outputs = shape[last],
                      .group_outputs = shape[last],
                      .inputs = depth,
                      .padded_inputs = round_up(depth, kLanes),
                      .output_pitch = has_columns ? strides[b.column_axis] : 0,
                      .input_pitch = strides[b.row_axis]});
    columns.strides.assign(shape.size(), 0);
  } else {
    columns = read_factor(lowering, step, b);
    pitch = columns.strides[b.row_axis] / kLanes;
    columns.strides = batch_strides(right, columns, shape);
  }

  Tail tail = step.tail(node);
  if (operator_as<Gemm>(node) != nullptr) {
    prepend_gemm_terms(tail, step, node, shape);
  }
  for (Array& operand : tail.operands) {
    operand = with_new_axes(operand, is_new);
  }
  const Layout layout =
      has_columns ? Layout::plain(result.size()) : Layout{row_major(result.size()), kNoAxis};
  const Array y = step.write(node.outputs[0], lowering.allocate(node.outputs[0], layout));

  const Order batch_axes = row_major(is_shared ? 0 : last - 1);
  Call call("product");
  call.walk(shape, is_shared ? row_major(last) : Order{last - 1}, last, batch_axes);
  call.define("WINDOW", 0);
  call.define("TRANSPOSED", 0);
  call.define("PACKED", is_packed);
  call.pass("b_pitch", pitch);
  call.bind_and_follow("a", rows, Call::Use::read_quads);
  call.bind_and_follow("b", columns, Call::Use::read_quads);
  call.emit(with_new_axes(y, is_new), tail);
  const bool is_one_row = call.walked_rows() == 1;
  const Product product{
      .layer = fmt::format("MatMul of {} by {}", is_one_row ? "a row" : "rows",
                           is_packed ? fmt::format("{}x{}", depth, shape[last]) : "a tensor"),
      .batches = extent(shape, batch_axes),
      .batch_rows = call.walked_rows(),
      .columns = shape[last],
      .depth = depth,
      .is_fixed = is_packed,
      .is_one_row = is_one_row};
  step.finish(fmt::format("matmul_{}", add_product(lowering, step, product, call)));
}

}  // namespace

std::vector<Family> matmul_families() {
  return {{is_one_of<MatMul, Gemm>, takes_matmul, lower_matmul, true}};
}

}  // namespace lamina::gpu
