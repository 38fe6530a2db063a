// Cuts a graph where planning must stop because a shape depends on data.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace lamina {

/// A run of nodes whose shapes all follow from its inputs.
struct Segment {
  /// Holds only the values that the nodes touch.
  Graph graph;
  /// Its inputs and outputs, as values of the whole graph.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// For each input, whether a shape depends on its elements, which a plan is then made for.
  std::vector<bool> deciding;
};

/// Most graphs are one segment. The last one gives all of the graph's outputs, in order; the first
/// takes all of its inputs, in order.
std::vector<Segment> split_into_segments(const Graph& graph);

}  // namespace lamina
