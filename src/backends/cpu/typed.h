// The operators that index, rank, compare and convert, and arithmetic outside float32.
#pragma once

#include "backends/cpu/family.h"

namespace lamina::cpu {

Area typed_area();

/// A constant of 16 bits in float32. All programs share it, and so also share its packings.
Tensor widened_constant(Isa isa, WeightCache& weights, const Tensor& constant);

/// Casts, comparisons, logic, Where, and the elementwise nodes that no epilogue can express.
bool is_pointwise(const Node& node);
bool takes_pointwise(const Node& node, const Facts& facts);
void lower_pointwise(Lowering& lowering, const Node& node);

void lower_gather(Lowering& lowering, const Node& node);

bool takes_scatter(const Node& node, const Facts& facts);
void lower_scatter(Lowering& lowering, const Node& node);

bool takes_ranking(const Node& node, const Facts& facts);
void lower_arg_best(Lowering& lowering, const Node& node);
void lower_top_k(Lowering& lowering, const Node& node);

bool takes_cumulative_sum(const Node& node, const Facts& facts);
void lower_cumulative_sum(Lowering& lowering, const Node& node);
void lower_triangle(Lowering& lowering, const Node& node);

}  // namespace lamina::cpu
