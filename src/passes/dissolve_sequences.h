// Sequences that exporters use for what tensors alone can say.
#pragma once

#include "graph/graph.h"

namespace lamina {

/// Where the graph shows which tensors a sequence holds, reads them instead, so that the plan need
/// not stop. The sequence is left for `remove_dead_code`, and new nodes for `bind_operators`.
void dissolve_sequences(Graph& graph);

}  // namespace lamina
