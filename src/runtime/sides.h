// Divides a graph between a device and the host, so that little travels between them.
#pragma once

#include "base/function_ref.h"
#include "ops/facts.h"

namespace lamina {

/// Puts on the host the nodes that the device lacks, and those runs of light nodes that would go to
/// the device only to come straight back. The rest stay undecided.
void choose_host_nodes(Graph& graph, const Facts& facts,
                       FunctionRef<bool(const Node&)> device_supports);

/// Runs a pass while the nodes that are settled on the device are of no type that any pass knows.
/// They have been fused, and no longer are what their types say.
void with_device_nodes_sealed(Graph& graph, FunctionRef<void()> rewrite);

/// The nodes in an order that changes sides as seldom as it can, since each return to the host is a
/// wait. `sides` has one for each node, undecided if it has no step.
std::vector<int> order_by_side(const Uses& uses, const Graph& graph, std::span<const Side> sides);

}  // namespace lamina
