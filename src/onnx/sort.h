// Putting nodes in an order in which they can run.
#pragma once

#include "graph/graph.h"

namespace lamina::onnx {

/// Moves each node that is needed early to just before its first reader, and leaves the rest in
/// order. Takes linear time. Throws `InvalidModel` for a cycle.
void sort_nodes(Graph& graph);

}  // namespace lamina::onnx
