// Following the branches that planning can decide.
#pragma once

#include <span>
#include <vector>

#include "ops/facts.h"

namespace lamina {

/// Whether all the branches that the node lies in are taken. Their conditions are known.
bool is_taken(const Node& node, const Facts& facts);

/// The input that the node merely hands on: a branch's result, or a sequence or an empty optional
/// through an Identity. Else `kNoValue`.
ValueId handed_on(const Node& node, const Facts& facts);

/// Leaves of the graph the nodes that run on these inputs, with no conditions, and none that merely
/// hands a value on. Gives the conditions as it found them.
std::vector<Condition> take_branches(Graph& graph, std::span<const Fact> inputs);

}  // namespace lamina
