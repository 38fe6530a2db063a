// Convolution with one input and one output channel in each group.

#include "backends/cpu/conv.h"
#include "backends/cpu/window_walk.h"

namespace lamina::cpu {

Address pack_depthwise(Lowering& lowering, StepBuilder& step, const ConvProblem& problem) {
  const int64_t lanes = lowering.kernels.lanes;
  const int64_t taps = problem.geometry.taps();
  const int64_t channels = problem.inputs;
  const int64_t padded = round_up(channels, lanes);
  const auto pack = [=](const float* from, float* to, Team& /*team*/) {
    for (int64_t channel = 0; channel < padded; ++channel) {
      float* lane = to + channel / lanes * lanes * taps + channel % lanes;
      for (int64_t tap = 0; tap < taps; ++tap) {
        lane[tap * lanes] = channel < channels ? from[channel * taps + tap] : 0;
      }
    }
  };
  return lowering.packed(step, problem.node.inputs[1], {"depthwise", padded * taps, pack});
}

bool is_depthwise(const ConvProblem& problem) {
  return !problem.op.transposed && problem.op.groups > 1 && problem.group_inputs() == 1 &&
         problem.group_outputs() == 1 && problem.op.pad_mode == PadMode::constant;
}

namespace {

void lower_depthwise_conv(Lowering& lowering, const ConvProblem& problem, int64_t /*variant*/) {
  StepBuilder step = lowering.start(problem.node);
  const WindowWalk walk(lowering, step, problem.node, problem.geometry);
  const Address weights = pack_depthwise(lowering, step, problem);
  const Finisher finisher = make_conv_finisher(lowering, step, problem);
  const auto convolve = lowering.kernels.depthwise;
  step.finish("conv_depthwise", flushing([=](const Frame& frame) {
                const Finish finish = finisher.in_registers(frame);
                walk(frame, [&](const WindowLine& line, const WindowWalk::Place& place) {
                  convolve(line, frame.at<const float>(weights), finish.at(place.pixel, 0));
                  finisher.run_rest(frame,
                                    {line.output, line.output_stride, line.count, line.channels},
                                    place.pixel, 0);
                });
              }));
}

}  // namespace

void offer_depthwise(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  const int64_t vectors = problem.batch * problem.geometry.output_pixels() *
                          divide_up(problem.outputs, lowering.kernels.lanes);
  const double cycles = static_cast<double>(problem.geometry.taps()) + 4;
  best.consider({static_cast<double>(vectors) * cycles, lower_depthwise_conv});
}

}  // namespace lamina::cpu
