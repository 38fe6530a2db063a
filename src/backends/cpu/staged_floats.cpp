#include "backends/cpu/staged_floats.h"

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

const StagedKernels* kernels_for(const Lowering& lowering, const ConvProblem& problem) {
  return lowering.staged_floats(
      static_cast<double>(lowering.fact(problem.node.outputs[0]).size()) *
      static_cast<double>(problem.group_inputs() * problem.geometry.taps()));
}

}  // namespace

void finish_staged(StepBuilder& step, const std::string& name, const StagedKernels& kernels,
                   Kernel run) {
  const bool splits = kernels.term == Term::float32;
  step.save_work(splits ? 1.0 / kPartPairs.size() : 1);
  step.finish(name + (splits ? "_split" : "_bf16"), std::move(run));
}

void lower_staged_conv(Lowering& lowering, const ConvProblem& problem, int64_t /*variant*/) {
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
  const StagedKernels& kernels = *kernels_for(lowering, problem);
  StagedProduct sums(lowering, step, kernels, shape, input, weight);
  Finisher finisher = make_conv_finisher(lowering, step, problem);
  StagedFloats product(lowering, kernels, std::move(sums), std::move(finisher),
                       lowering.write_pixels(step, problem.node.outputs[0]));
  finish_staged(
      step, "conv", kernels,
      flushing([lines = std::move(lines), product = std::move(product)](const Frame& frame) {
        lines.fill(frame);
        product(frame);
      }));
}

StagedFloats::StagedFloats(const Lowering& lowering, const StagedKernels& kernels,
                           StagedProduct product, Finisher finisher, const Pixels& output)
    : finish_(kernels.finish),
      product_(std::move(product)),
      finisher_(std::move(finisher)),
      narrow_residual_(finisher_.take_narrow_residual(lowering)),
      output_(output),
      has_narrow_output_(lowering.is_narrow(output.address)) {}

void StagedFloats::operator()(const Frame& frame) const {
  const Finish in_registers = finisher_.in_registers(frame);
  const int64_t output_bytes = has_narrow_output_ ? sizeof(uint16_t) : sizeof(float);
  product_(frame, 0, [&](const StagedProduct::Result& result) {
    const int64_t row = result.rows.first;
    const int64_t column = result.columns.first;
    const Block sums{static_cast<float*>(result.sums), StagedBlock::kSide, result.rows.count,
                     result.columns.count};
    StagedFinish finish{sums, in_registers.at(row, column)};
    if (narrow_residual_) {
      finish.narrow_stride = narrow_residual_->stride;
      finish.narrow_residual =
          frame.at<const uint16_t>(narrow_residual_->address) + row * finish.narrow_stride + column;
    }
    if (finisher_.has_rest()) {
      // In place, since the result's rows may all fall into one set of the cache.
      finish.to = sums.data;
      finish.stride = sums.stride;
      finish_(finish);
      finisher_.run_rest(frame, sums, row, column);
      finish = {sums};
    }
    finish.to =
        frame.at<std::byte>(output_.address) + (row * output_.stride + column) * output_bytes;
    finish.stride = output_.stride;
    finish.narrows = has_narrow_output_;
    finish.ahead = result.rows_ahead * output_.stride + result.columns_ahead;
    finish_(finish);
  });
}

std::optional<StagedShape> staged_conv_shape(const Lowering& lowering, const Node& node) {
  if (operator_as<Conv>(node) == nullptr) {
    return std::nullopt;
  }
  const ConvProblem problem = describe_conv(lowering, node);
  return choose_for_pixels(lowering, problem).lower == lower_staged_conv
             ? std::optional(staged_shape(lowering, problem))
             : std::nullopt;
}

void offer_staged(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  const StagedKernels* kernels = kernels_for(lowering, problem);
  // A smaller one may be quicker on planes.
  const bool is_large = problem.group_outputs() >= StagedBlock::kHalf / 2 &&
                        problem.group_inputs() * problem.geometry.taps() >= StagedBlock::kHalf;
  if (kernels != nullptr && !problem.op.transposed && (is_large || stages_always()) &&
      lowering.builder.graph().constant(problem.node.inputs[1])) {
    const StagedPlan plan = StagedPlan::choose(lowering, *kernels, staged_shape(lowering, problem));
    // The choice is the same for any number of threads, and with several, some inputs are split
    // twice.
    const double margin = kernels->term == Term::float32 ? 1.2 : 1;
    best.consider({stages_always() ? 0 : plan.cycles * margin, lower_staged_conv});
  }
}

}  // namespace lamina::cpu
