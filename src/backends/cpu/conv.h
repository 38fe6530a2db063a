// The kinds of convolution kernel.
#pragma once

#include "backends/cpu/finisher.h"
#include "ops/conv.h"

namespace lamina::cpu {

/// One Conv or ConvTranspose node with its sizes worked out.
struct ConvProblem {
  int64_t group_inputs() const { return inputs / groups; }
  int64_t group_outputs() const { return outputs / groups; }

  const Node& node;
  const Conv& op;
  Geometry geometry;
  int64_t batch = 0;
  /// Channels.
  int64_t inputs = 0;
  int64_t outputs = 0;
  /// As the kernel sees them, which may be fewer than the operator's.
  int64_t groups = 1;
};

ConvProblem describe_conv(const Lowering& lowering, const Node& node);

/// Whether each output pixel comes from the input pixel in the same place alone.
bool is_pixel_for_pixel(const Geometry& geometry);

/// The bias and the node's epilogue.
Finisher make_conv_finisher(Lowering& lowering, StepBuilder& step, const ConvProblem& problem);

/// Takes any convolution.
void lower_direct_conv(Lowering& lowering, const ConvProblem& problem);

bool is_depthwise(const ConvProblem& problem);
Address pack_depthwise(Lowering& lowering, StepBuilder& step, const ConvProblem& problem);
void lower_depthwise_conv(Lowering& lowering, const ConvProblem& problem);

/// The side of the output tile that makes this convolution cheapest, or 0 if a direct one is.
int choose_winograd_tile(const Processor& processor, const ConvProblem& problem);
void lower_winograd_conv(Lowering& lowering, const ConvProblem& problem, int tile);

/// A depthwise convolution that runs as one step with the pointwise one before it, after it, or
/// both.
struct Band {
  static constexpr int64_t kTallestWindow = 9;

  std::vector<const Node*> nodes() const;

  const Node* expand = nullptr;
  const Node* depthwise = nullptr;
  const Node* project = nullptr;
};

/// The band that the next nodes of a partition make, if they do and it pays.
std::optional<Band> find_band(const Lowering& lowering, const Uses& uses,
                              std::span<const Node* const> next);
void lower_band(Lowering& lowering, const Band& band);

}  // namespace lamina::cpu
