// Cutting one step out of a model, for a bug report.
#pragma once

#include <span>

#include "inspect/oracle.h"

namespace lamina {

/// A model of the nodes that derive the outputs, with their weights. The values that they start
/// from are its inputs and its samples. `graph` is the oracle's, and `whole` the model that it is
/// part of.
Model make_excerpt(const Model& whole, const Graph& graph, const Derivation& derivation,
                   std::span<const ValueId> outputs);

}  // namespace lamina
