// Cuts a graph where planning must stop because a shape or a branch depends on data.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace lamina {

/// Nodes whose shapes all follow from their inputs, or else one node that no plan can hold.
struct Segment {
  /// Holds only the values that the nodes touch.
  Graph graph;
  /// Its inputs and outputs, as values of the whole graph.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// For each input, whether a shape or a branch depends on its elements, which a plan is then made
  /// for.
  std::vector<bool> deciding;
  bool is_planned = true;
};

/// Each node goes into the earliest segment that can have it, so there are as few as can be. Most
/// graphs are one planned segment, which then has the graph's own inputs and outputs.
std::vector<Segment> split_into_segments(const Graph& graph);

}  // namespace lamina
