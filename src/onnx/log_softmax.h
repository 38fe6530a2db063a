// Putting a LogSoftmax that a file spells out back together.
#pragma once

#include "graph/graph.h"

namespace lamina::onnx {

/// Turns x - Log(ReduceSum(Exp(x))) into LogSoftmax, whose function body that is. Rounded after
/// each node, the sum loses what the small terms add to 1, and the largest result all its digits.
/// The inner nodes stay, for a session that asks for their values.
void restore_log_softmax(Graph& graph);

}  // namespace lamina::onnx
