// From a node's type to its operator.
#pragma once

#include <memory>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// Sets `op` on every node that has none. Throws one `Unsupported` that lists all the operators
/// that Lamina lacks, or `InvalidModel` for a node with bad attributes or a wrong count of inputs.
void bind_operators(Graph& graph);

/// The node's operator if it is a `T`, else null.
template <class T>
const T* operator_as(const Node& node) {
  return dynamic_cast<const T*>(node.op.get());
}

}  // namespace lamina
