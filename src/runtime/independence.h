// Proves that a graph keeps the items of a batch apart.
//
// An open first axis may as well be time, and a model may mix its batch in one node of a thousand,
// as dynamic quantisation does. No trial on some data could rule that out. So the shape rules run
// for one stream and for all, and each node must be of a kind that is known to leave the axis
// alone.
#pragma once

#include <optional>

#include "runtime/stream_model.h"

namespace lamina {

/// For each tensor, the axis along which it holds the streams' own tensors, one after another.
using StackAxes = std::vector<int>;

/// In place of an axis: all streams have the same tensor, and the batch has it once.
constexpr int kSharedByAll = -1;

/// The outputs' axes if a batch of `count` streams, each with inputs like these, is sure to give
/// each what it would get alone.
std::optional<StackAxes> prove_independence(const StreamModel& model, const Tensors& inputs,
                                            const StackAxes& axes, int64_t count);

}  // namespace lamina
