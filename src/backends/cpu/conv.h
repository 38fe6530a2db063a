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
  /// The node's input or, for `lower_toom_cook_conv` alone, that of a leaky ReLU before it.
  ValueId data = kNoValue;
  const Node* activation = nullptr;
  float input_slope = 1;
};

/// One way to compute a convolution.
struct ConvChoice {
  void consider(const ConvChoice& other) { *this = other.cycles < cycles ? other : *this; }

  /// An estimate, for a core that starts two vector multiply-adds in each.
  double cycles = std::numeric_limits<double>::infinity();
  void (*lower)(Lowering&, const ConvProblem&, int64_t variant) = nullptr;
  int64_t variant = 0;
};

ConvProblem describe_conv(const Lowering& lowering, const Node& node);

/// Whether each output comes from the input in the same place alone: along one axis, or along all.
bool is_identity(const WindowAxis& axis);
bool is_pixel_for_pixel(const Geometry& geometry);

int64_t count_phases(const Geometry& transposed);

/// The bias and the node's epilogue.
Finisher make_conv_finisher(Lowering& lowering, StepBuilder& step, const ConvProblem& problem);

/// For a kernel that adds the bias itself.
std::optional<Address> read_bias(Lowering& lowering, StepBuilder& step, const ConvProblem& problem);

/// The name of a packing, from all that it depends on. The input's size must not be among that.
std::string packing_form(std::string_view kind, std::initializer_list<int64_t> numbers);

/// The cost of multiplying [rows, depth] by [depth, columns] for each of some matrices that are
/// made from the weight, which includes making them if that is not constant.
double product_cycles(const Lowering& lowering, const ConvProblem& problem, int64_t matrices,
                      int64_t rows, int64_t depth, int64_t columns);

/// Among the kernels that take channels last. It does not depend on where any value lies.
ConvChoice choose_for_pixels(const Lowering& lowering, const ConvProblem& problem);

// Each kind of kernel has `best` consider the ways in which it can compute the convolution. The
// direct one takes any.
void offer_direct(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);
void offer_staged(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);
void offer_depthwise(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);
void offer_planar(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);
void offer_shuffled(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);
void offer_toom_cook(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);
void offer_winograd(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best);

void lower_staged_conv(Lowering& lowering, const ConvProblem& problem, int64_t variant);

/// The one kernel that can apply a problem's `activation`.
void lower_toom_cook_conv(Lowering& lowering, const ConvProblem& problem, int64_t variant);

bool is_depthwise(const ConvProblem& problem);
Address pack_depthwise(Lowering& lowering, StepBuilder& step, const ConvProblem& problem);

/// Whether the second node alone needs the first one's result, and only as its data.
bool feeds_only(const Uses& uses, const Node& first, const Node& second);

/// Whether the next nodes of a partition are a leaky ReLU and a convolution whose kernel can apply
/// it as it reads.
bool is_activated_conv(const Lowering& lowering, std::span<const Node* const> next);
void lower_activated_conv(Lowering& lowering, const Node& activation, const Node& node);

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
