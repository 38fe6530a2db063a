// MatMul and Gemm.

#include "ops/matmul.h"

#include "backends/cpu/finisher.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

/// The product's sizes, with vectors counted as matrices.
struct Sizing {
  Shape batch;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
};

Shape leading(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2)};
}

Sizing size_product(const Fact& a, const Fact& b, const Gemm* gemm) {
  const bool transpose_a = gemm != nullptr && gemm->transpose_a;
  Sizing sizing{*broadcast(leading(a.shape), leading(b.shape))};
  sizing.depth = transpose_a ? a.shape[0] : a.shape.back();
  sizing.rows = a.size() / element_count(leading(a.shape)) / sizing.depth;
  sizing.columns = b.size() / element_count(leading(b.shape)) / sizing.depth;
  return sizing;
}

/// Where each row of A starts, counted through the whole batch. Its depth is made adjacent.
Walk place_rows(Lowering& lowering, StepBuilder& step, ValueId id, const Sizing& sizing,
                bool transposed, Address& address) {
  const Shape& shape = lowering.fact(id).shape;
  const size_t depth_axis = transposed ? 0 : shape.size() - 1;
  const Placement placement = lowering.builder.laid_out(
      id, [&](const Strides& strides) { return sizing.depth == 1 || strides[depth_axis] == 1; },
      transposed ? Strides{1, sizing.depth} : dense_strides(shape));
  address = step.read(id, placement);
  const Shape batch = leading(shape);
  Strides strides =
      broadcast_strides(batch, Sizes(placement.strides).first(batch.size()), sizing.batch);
  strides.push_back(shape.size() == 1 ? 0 : placement.strides[transposed ? 1 : batch.size()]);
  Shape sizes = sizing.batch;
  sizes.push_back(sizing.rows);
  return {sizes, strides, row_major(sizes.size())};
}

Finisher make_finisher(Lowering& lowering, StepBuilder& step, const Node& node,
                       const Sizing& sizing) {
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  const size_t column_axes = lowering.fact(node.inputs[1]).rank() > 1 ? 1 : 0;
  FinisherBuilder builder(
      lowering, step,
      {shape, row_major(shape.size()), sizing.batch.size(), shape.size() - column_axes});
  if (const auto* gemm = operator_as<Gemm>(node)) {
    if (gemm->alpha != 1) {
      builder.then(Function::multiply, Source::immediate(gemm->alpha));
    }
    if (node.input(2) != kNoValue && gemm->beta != 0) {
      builder.then(Function::add, builder.scaled(builder.operand(node.inputs[2]), gemm->beta));
    }
  }
  return std::move(builder).finish(node.epilogue, true);
}

struct MatrixProduct {
  void operator()(const Frame& frame) const {
    frame.team.parallel(products * blocking.count(), [&](int64_t index, int thread) {
      const int64_t product = index / blocking.count();
      const auto [rows, columns, next_column] = blocking[index % blocking.count()];
      const int64_t first_row = product * product_rows + rows.first;
      auto* inputs = frame.scratch<const float*>(thread);
      for (int64_t row = 0; row < rows.count; ++row) {
        inputs[row] = frame.at<const float>(input) + input_rows.offset(first_row + row);
      }
      const float* matrix =
          frame.at<const float>(weights) + matrices.offset(product) * panels.floats();
      const Block block{frame.at<float>(output) + first_row * panels.columns() + columns.first,
                        panels.columns(), rows.count, columns.count};
      panels.multiply({.inputs = inputs,
                       .rows = rows.count,
                       .depth = panels.depth(),
                       .weights = matrix + panels.offset(columns.first),
                       .columns = columns.count,
                       .next_weights = next_column ? matrix + panels.offset(*next_column) : nullptr,
                       .output = block.data,
                       .output_stride = block.stride,
                       .finish = finisher.in_registers(frame).at(first_row, columns.first)});
      finisher.run_rest(frame, block, first_row, columns.first);
    });
  }

  Panels panels;
  Blocking blocking;
  /// A batch that shares one B is a single product with all its rows.
  int64_t products;
  int64_t product_rows;
  Walk matrices;
  Address input;
  Walk input_rows;
  Address weights;
  Address output;
  Finisher finisher;
};

}  // namespace

void lower_matmul(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const auto* gemm = operator_as<Gemm>(node);
  const Fact& b = lowering.fact(node.inputs[1]);
  const Sizing sizing = size_product(lowering.fact(node.inputs[0]), b, gemm);
  const Shape b_batch = leading(b.shape);
  const int64_t matrices = element_count(b_batch);
  const int64_t products = matrices > 1 ? element_count(sizing.batch) : 1;
  const int64_t rows = element_count(sizing.batch) * sizing.rows / products;
  const Panels panels(lowering.kernels, 1, sizing.depth, sizing.columns);

  MatrixProduct kernel{panels, Blocking(lowering, panels, rows, products), products, rows};
  kernel.matrices =
      Walk(sizing.batch, broadcast_strides(b_batch, dense_strides(b_batch), sizing.batch),
           row_major(sizing.batch.size()));
  kernel.input_rows = place_rows(lowering, step, node.inputs[0], sizing,
                                 gemm != nullptr && gemm->transpose_a, kernel.input);
  kernel.weights = lowering.packed(
      step, node.inputs[1], pack_matrices(panels, matrices, gemm != nullptr && gemm->transpose_b));
  kernel.finisher = make_finisher(lowering, step, node, sizing);
  const ValueId result = node.outputs[0];
  kernel.output = step.write(
      result, lowering.builder.allocate(result, dense_strides(lowering.fact(result).shape)));
  step.need_scratch(kernel.blocking.most_rows() * sizeof(float*));
  step.finish("matmul", flushing(std::move(kernel)));
}

}  // namespace lamina::cpu
