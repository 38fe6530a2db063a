// Changes a graph's inputs and outputs as a session's options ask.
#pragma once

#include "graph/graph.h"
#include "lamina/session.h"

namespace lamina {

/// Turns those inputs into constants.
void fix_inputs(Graph& graph, const Named<Constant>& constants);

void select_outputs(Graph& graph, const std::vector<std::string>& names);

std::vector<ValueInfo> declarations(const Graph& graph, const std::vector<ValueId>& ids);

/// The same for the inputs, with those that nothing reads marked optional.
std::vector<ValueInfo> declarations_of_needs(const Graph& graph);

}  // namespace lamina
