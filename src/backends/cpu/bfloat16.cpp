#include "backends/cpu/bfloat16.h"

#include "backends/cpu/conv.h"
#include "backends/cpu/conv_weights.h"
#include "backends/cpu/padded_lines.h"

namespace lamina::cpu {
namespace {

StagedShape staged_shape(const Lowering& lowering, const ConvProblem& problem) {
  return StagedShape::of_conv(
      lowering.kernels, {problem.geometry, problem.batch, problem.groups, problem.group_inputs(),
                         problem.group_outputs(), problem.op.pad_mode});
}

void lower_bfloat16_conv(Lowering& lowering, const ConvProblem& problem, int64_t /*variant*/) {
  StepBuilder step = lowering.start(problem.node);
  const StagedShape shape = staged_shape(lowering, problem);
  PaddedLines lines;
  if (shape.has_padded_lines) {
    lines = {lowering,
             step,
             problem.data,
             problem.geometry.width(),
             problem.op.pad_mode,
             lowering.zeros(step, sizeof(float))};
  }
  const Pixels input =
      shape.has_padded_lines ? lines.pixels() : lowering.read_pixels(step, problem.data);
  const int64_t terms = problem.group_inputs() * problem.geometry.taps();
  const auto list_terms = [&] {
    return weight_rows(problem, plain_phase(problem.geometry, false));
  };
  const StagedWeight weight{lowering.builder.graph().constant(problem.node.inputs[1]),
                            terms * problem.group_outputs(), terms, list_terms};
  const StagedKernels* kernels = lowering.processor.bfloat16;
  Bfloat16Product product{kernels, StagedProduct(lowering, step, *kernels, shape, input, weight),
                          make_conv_finisher(lowering, step, problem),
                          lowering.write_pixels(step, problem.node.outputs[0])};
  step.finish("conv_bf16", flushing([lines = std::move(lines),
                                     product = std::move(product)](const Frame& frame) {
                lines.fill(frame);
                product(frame);
              }));
}

}  // namespace

void Bfloat16Product::operator()(const Frame& frame) const {
  const Finish in_registers = finisher.in_registers(frame);
  product(frame, 0, [&](const StagedProduct::Result& result) {
    const Range rows = result.rows;
    const Range columns = result.columns;
    const Block sums{static_cast<float*>(result.sums), StagedBlock::kSide, rows.count,
                     columns.count};
    const Strip strip{sums.data, sums.stride, sums.rows, sums.columns};
    Finish finish = in_registers.at(rows.first, columns.first);
    if (finisher.has_rest()) {
      // The result's rows may all fall into one set of the cache.
      kernels->finish(strip, finish, sums.data, sums.stride, 0);
      finisher.run_rest(frame, sums, rows.first, columns.first);
      finish = {};
    }
    kernels->finish(strip, finish,
                    frame.at<float>(output.address) + rows.first * output.stride + columns.first,
                    output.stride, result.rows_ahead * output.stride + result.columns_ahead);
  });
}

void offer_bfloat16(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  const StagedKernels* kernels = lowering.processor.bfloat16;
  if (kernels != nullptr && !problem.op.transposed &&
      lowering.builder.graph().constant(problem.node.inputs[1])) {
    const StagedPlan plan = StagedPlan::choose(lowering, *kernels, staged_shape(lowering, problem));
    best.consider({stages_always() ? 0 : plan.cycles, lower_bfloat16_conv});
  }
}

}  // namespace lamina::cpu
