// Changes a graph's inputs and outputs as a session's options ask.
#pragma once

#include <span>

#include "graph/graph.h"
#include "lamina/session.h"
#include "runtime/stream_model.h"

namespace lamina {

/// Turns those inputs into constants.
void fix_inputs(Graph& graph, const Named<Constant>& constants);

void select_outputs(Graph& graph, const std::vector<std::string>& names);

/// Makes an output of each source of state that is none yet.
void add_state_outputs(Graph& graph, const Named<std::string>& state);

std::vector<ValueInfo> declarations(const Graph& graph, const std::vector<ValueId>& ids);

/// The same for the inputs, with those that nothing reads marked optional.
std::vector<ValueInfo> declarations_of_needs(const Graph& graph);

/// Checks `Options::state` and `Options::context`, and gives each input its part in a stream.
std::vector<StreamInput> stream_inputs(const Options& options, std::span<const ValueInfo> inputs,
                                       std::span<const ValueInfo> outputs);

}  // namespace lamina
