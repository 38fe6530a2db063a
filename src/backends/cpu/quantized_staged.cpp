// Convolutions and matrix products of bytes on AMX.

#include "backends/cpu/padded_lines.h"
#include "backends/cpu/quantized_finisher.h"
#include "backends/cpu/quantized_weights.h"
#include "backends/cpu/staged_product.h"
#include "base/elements.h"

namespace lamina::cpu {
namespace {

/// Whether the weights are constant, and need no zero point once they are signed.
bool has_symmetric_weights(const Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.builder.graph();
  const Tensor weight = graph.constant(input_for(node, ProductRole::w));
  const ValueId zero = input_for(node, ProductRole::w_zero);
  if (!weight || zero == kNoValue) {
    return weight && weight.dtype() == DType::int8;
  }
  const Tensor zeros = graph.constant(zero);
  const uint8_t middle = weight.dtype() == DType::uint8 ? 128 : 0;
  return zeros &&
         std::ranges::count(std::span(static_cast<const uint8_t*>(zeros.data()), zeros.size()),
                            middle) == zeros.size();
}

/// Against VNNI, which is as quick where the steps are mostly zeros.
bool pays_to_stage(const Lowering& lowering, const StagedKernels& kernels,
                   const StagedShape& shape) {
  constexpr double kVnniProductsPerCycle = 100;
  constexpr double kBytesPerCycle = 5;
  constexpr double kResultCycles = 0.4;
  const double weights = static_cast<double>(shape.geometry.taps() * shape.depth) *
                         static_cast<double>(shape.groups * round_up(shape.columns, 16));
  // At least a block, so that one packing of a large matrix serves any number of rows.
  const auto rows = static_cast<double>(
      std::max(shape.batch * shape.geometry.output_pixels(), StagedBlock::kSide));
  const double finishing = rows * static_cast<double>(shape.groups * shape.columns) * kResultCycles;
  return StagedPlan::choose(lowering, kernels, shape).cycles <
         weights * (rows / kVnniProductsPerCycle + 1 / kBytesPerCycle) + finishing;
}

}  // namespace

bool lower_staged_bytes(Lowering& lowering, StepBuilder& step, const Node& node,
                        const ByteMatrices& matrices, const Geometry* geometry) {
  if (!has_symmetric_weights(lowering, node) || (geometry == nullptr && matrices.count > 1)) {
    return false;
  }
  const ValueId data = node.inputs[0];
  const Fact& x = lowering.fact(data);
  const StagedKernels* kernels = staged_kernels(
      lowering.kernels.isa, x.dtype == DType::int8 ? Term::signed_byte : Term::unsigned_byte);
  const StagedShape shape =
      geometry != nullptr
          ? StagedShape::of_conv(lowering.kernels, {*geometry, x.shape[0], matrices.count,
                                                    matrices.channels, matrices.columns})
          : StagedShape::of_matrices(x.size() / matrices.channels, matrices.channels,
                                     matrices.columns);
  if (kernels == nullptr || !(stages_always() || pays_to_stage(lowering, *kernels, shape))) {
    return false;
  }
  const Parameter zero(lowering, step, input_for(node, ProductRole::x_zero));
  PaddedLines lines;
  Pixels input;
  if (geometry == nullptr) {
    input = {step.read(data, lowering.builder.dense(data)), matrices.channels};
  } else if (shape.has_padded_lines) {
    lines = {lowering,
             step,
             data,
             geometry->width(),
             PadMode::constant,
             zero ? zero.address() : lowering.zeros(step, 1)};
    input = lines.pixels();
  } else {
    input = lowering.read_pixels(step, data);
  }
  const auto list_terms = [&] {
    std::vector<int64_t> terms(matrices.depth());
    for (int64_t term = 0; term < matrices.depth(); ++term) {
      terms[term] = term % matrices.channels * matrices.channel_stride + term / matrices.channels;
    }
    return terms;
  };
  StagedProduct product(lowering, step, *kernels, shape, input,
                        {lowering.builder.graph().constant(input_for(node, ProductRole::w)),
                         matrices.columns * matrices.depth(), matrices.column_stride, list_terms});
  SumFinisher finisher(lowering, step, node);
  step.finish(geometry != nullptr ? "quantized_conv_staged" : "quantized_matmul_staged",
              flushing([zero, lines = std::move(lines), product = std::move(product),
                        finisher = std::move(finisher)](const Frame& frame) {
                lines.fill(frame);
                product(frame, zero.zero(frame), [&](const StagedProduct::Result& result) {
                  finisher(frame,
                           {static_cast<int32_t*>(result.sums), StagedBlock::kSide,
                            result.rows.count, result.columns.count},
                           result.rows.first, result.columns.first, result.spare);
                });
              }));
  return true;
}

}  // namespace lamina::cpu
