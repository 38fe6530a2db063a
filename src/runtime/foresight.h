// What can be said of a graph's outputs without running it.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// The outputs for inputs of these types. An axis whose size depends on data has none.
std::vector<ValueInfo> foresee_outputs(const Graph& graph, std::span<const TensorType> inputs);

}  // namespace lamina
