// MatMul and Gemm.

#include "ops/matmul.h"

#include "backends/cpu/finisher.h"
#include "backends/cpu/panels.h"
#include "backends/cpu/staged_floats.h"

namespace lamina::cpu {
namespace {

/// The product's sizes, with vectors counted as matrices.
struct Sizing {
  Sizes batch;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
};

Sizes leading(Sizes shape) {
  return shape.first(shape.size() - std::min<size_t>(shape.size(), 2));
}

Sizing size_product(const Fact& a, const Fact& b, const Fact& result, const Gemm* gemm) {
  const bool transpose_a = gemm != nullptr && gemm->transpose_a;
  Sizing sizing{
      .batch =
          Sizes(result.shape).first(std::max(leading(a.shape).size(), leading(b.shape).size()))};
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
  const auto suits = [&](const Strides& strides) {
    return sizing.depth == 1 || strides[depth_axis] == 1;
  };
  Placement placement = lowering.builder.placement(id);
  if (!suits(placement.strides)) {
    placement = lowering.builder.laid_out(
        id, suits, transposed ? Strides{1, sizing.depth} : dense_strides(shape));
  }
  address = step.read(id, placement);
  const Sizes own = leading(shape);
  const size_t axes = sizing.batch.size() + 1;
  std::array<int64_t, kMaxRank + 1> sizes;
  std::array<int64_t, kMaxRank + 1> strides;
  for (size_t axis = 0; axis < sizing.batch.size(); ++axis) {
    const size_t back = sizing.batch.size() - axis;
    sizes[axis] = sizing.batch[axis];
    strides[axis] =
        back <= own.size() && own[own.size() - back] > 1 ? placement.strides[own.size() - back] : 0;
  }
  sizes[axes - 1] = sizing.rows;
  strides[axes - 1] = shape.size() == 1 ? 0 : placement.strides[transposed ? 1 : own.size()];
  return {Sizes(sizes).first(axes), Sizes(strides).first(axes), row_major(axes)};
}

/// B in panels, and the shape of the batch of matrices that are there.
struct PackedMatrices {
  Address address;
  Shape batch;
};

/// A constant is packed once. Any other B is packed in each run from where it lies, and a matrix
/// that a view repeats only once.
PackedMatrices pack_right_side(Lowering& lowering, StepBuilder& step, ValueId id,
                               const Panels& panels, bool transposed) {
  const Shape& shape = lowering.fact(id).shape;
  Shape batch(leading(shape).begin(), leading(shape).end());
  if (lowering.builder.graph().values[id].constant) {
    const Address address =
        lowering.packed(step, id, pack_matrices(panels, element_count(batch), transposed));
    return {address, std::move(batch)};
  }
  const Placement placement = lowering.builder.placement(id);
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    batch[axis] = placement.strides[axis] == 0 ? 1 : batch[axis];
  }
  const int64_t row_stride = placement.strides[transposed ? 1 : batch.size()];
  const int64_t column_stride = transposed ? placement.strides[0] : placement.strides.back();
  StepBuilder packer(lowering.builder, "cpu");
  const Address from = packer.read(id, placement);
  const Address to = packer.use(
      lowering.builder.temporary(element_count(batch) * panels.floats() * sizeof(float)));
  packer.finish("pack", [=, matrices = Walk(batch, placement.strides, row_major(batch.size()))](
                            const Frame& frame) {
    pack_strided_matrices(panels, frame.at<const float>(from), matrices, row_stride, column_stride,
                          frame.at<float>(to), frame.team);
  });
  return {step.use(to), std::move(batch)};
}

Finisher make_finisher(Lowering& lowering, StepBuilder& step, const Node& node,
                       const Sizing& sizing, const Gemm* gemm) {
  if (gemm == nullptr && node.epilogue.empty()) {
    return {};
  }
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  const size_t column_axes = lowering.fact(node.inputs[1]).rank() > 1 ? 1 : 0;
  FinisherBuilder builder(
      lowering, step,
      {shape, row_major(shape.size()), sizing.batch.size(), shape.size() - column_axes});
  if (gemm != nullptr) {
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

const StagedKernels* staged_kernels_for(const Lowering& lowering, const Node& node) {
  return lowering.staged_floats(static_cast<double>(lowering.fact(node.outputs[0]).size()) *
                                static_cast<double>(lowering.fact(node.inputs[0]).shape.back()));
}

StagedFloats make_staged_matmul(Lowering& lowering, StepBuilder& step, const StagedKernels& kernels,
                                const Node& node, const Sizing& sizing, const Gemm* gemm) {
  const ValueId a = node.inputs[0];
  const Shape& shape = lowering.fact(a).shape;
  const Order rows = row_major(shape.size() - 1);
  const Placement placement = lowering.builder.laid_out(
      a,
      [&](const Strides& strides) {
        return (sizing.depth == 1 || strides.back() == 1) && joint_stride(shape, strides, rows);
      },
      dense_strides(shape));
  const Pixels input{step.read(a, placement),
                     *joint_stride(shape, placement.strides, rows, sizing.depth)};
  const bool transposed = gemm != nullptr && gemm->transpose_b;
  const auto list_terms = [&] {
    std::vector<int64_t> terms(sizing.depth);
    for (int64_t term = 0; term < sizing.depth; ++term) {
      terms[term] = transposed ? term : term * sizing.columns;
    }
    return terms;
  };
  StagedProduct sums(lowering, step, kernels,
                     StagedShape::of_matrices(extent(shape, rows), sizing.depth, sizing.columns),
                     input,
                     {lowering.builder.graph().constant(node.inputs[1]), 0,
                      transposed ? sizing.depth : 1, list_terms});
  Finisher finisher = make_finisher(lowering, step, node, sizing, gemm);
  const ValueId result = node.outputs[0];
  const Strides dense = dense_strides(lowering.fact(result).shape);
  return {lowering,
          kernels,
          std::move(sums),
          std::move(finisher),
          {step.write(result, lowering.allocate_densely(result, dense)), sizing.columns}};
}

}  // namespace

bool is_staged_matmul(const Lowering& lowering, const Node& node) {
  const auto* gemm = operator_as<Gemm>(node);
  if (gemm != nullptr ? gemm->transpose_a : operator_as<MatMul>(node) == nullptr) {
    return false;
  }
  const Tensor& b = lowering.builder.graph().values[node.inputs[1]].constant;
  if (!b || element_count(leading(b.shape())) != 1) {
    return false;
  }
  const Fact& a = lowering.fact(node.inputs[0]);
  const int64_t depth = a.shape.back();
  const int64_t rows = a.size() / depth;
  const int64_t columns = b.size() / depth;
  const StagedKernels* kernels = staged_kernels_for(lowering, node);
  if (kernels == nullptr || stages_always()) {
    return kernels != nullptr;
  }
  if (kernels->term == Term::bfloat16) {
    // Whatever the rows, so that one packing serves them all.
    return std::min(depth, columns) >= StagedBlock::kSide;
  }
  return StagedPlan::choose(lowering, *kernels, StagedShape::of_matrices(rows, depth, columns))
             .cycles < panel_cycles(lowering.kernels, 1, rows, depth, columns);
}

void lower_matmul(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const auto* gemm = operator_as<Gemm>(node);
  const ValueId result = node.outputs[0];
  const Sizing sizing = size_product(lowering.fact(node.inputs[0]), lowering.fact(node.inputs[1]),
                                     lowering.fact(result), gemm);
  if (is_staged_matmul(lowering, node)) {
    const StagedKernels& kernels = *staged_kernels_for(lowering, node);
    Kernel kernel = flushing(make_staged_matmul(lowering, step, kernels, node, sizing, gemm));
    finish_staged(step, "matmul", kernels, std::move(kernel));
    return;
  }
  const Panels panels(lowering.kernels, 1, sizing.depth, sizing.columns);
  const PackedMatrices b =
      pack_right_side(lowering, step, node.inputs[1], panels, gemm != nullptr && gemm->transpose_b);
  const int64_t products = element_count(b.batch) > 1 ? element_count(sizing.batch) : 1;
  const int64_t rows = element_count(sizing.batch) * sizing.rows / products;

  MatrixProduct kernel{panels, Blocking(lowering, panels, rows, products), products, rows};
  kernel.weights = b.address;
  if (products > 1) {
    kernel.matrices =
        Walk(sizing.batch, broadcast_strides(b.batch, dense_strides(b.batch), sizing.batch),
             row_major(sizing.batch.size()));
  }
  kernel.input_rows = place_rows(lowering, step, node.inputs[0], sizing,
                                 gemm != nullptr && gemm->transpose_a, kernel.input);
  kernel.finisher = make_finisher(lowering, step, node, sizing, gemm);
  kernel.output = step.write(
      result, lowering.builder.allocate(result, dense_strides(lowering.fact(result).shape)));
  step.need_scratch(kernel.blocking.most_rows() * sizeof(float*));
  step.finish("matmul", flushing(std::move(kernel)));
}

}  // namespace lamina::cpu
