// The kinds of convolution kernel.
#pragma once

#include "backends/cpu/finisher.h"
#include "ops/conv.h"

namespace lamina::cpu {

/// One Conv or ConvTranspose node with its sizes worked out.
struct ConvProblem {
  int64_t group_inputs() const { return inputs / op.groups; }
  int64_t group_outputs() const { return outputs / op.groups; }

  const Node& node;
  const Conv& op;
  Geometry geometry;
  int64_t batch = 0;
  /// Channels.
  int64_t inputs = 0;
  int64_t outputs = 0;
};

/// The bias and the node's epilogue.
Finisher make_conv_finisher(Lowering& lowering, StepBuilder& step, const ConvProblem& problem);

/// Takes any convolution.
void lower_direct_conv(Lowering& lowering, const ConvProblem& problem);

bool is_depthwise(const ConvProblem& problem);
void lower_depthwise_conv(Lowering& lowering, const ConvProblem& problem);

/// The side of the output tile that makes this convolution cheapest, or 0 if a direct one is.
int choose_winograd_tile(const Processor& processor, const ConvProblem& problem);
void lower_winograd_conv(Lowering& lowering, const ConvProblem& problem, int tile);

}  // namespace lamina::cpu
