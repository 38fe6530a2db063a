// What is done to a graph once a session.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace lamina {

struct CleanUp {
  /// False for the oracle, which keeps the file's own nodes.
  bool fold = true;
  /// Whether nodes may be merged.
  bool fuse = true;
  /// For random operators.
  std::optional<std::uint64_t> seed;
};

/// Drops what the outputs do not need, binds the operators, and folds what holds for inputs of any
/// size. Does the same to the bodies of loops.
void clean_up(Graph& graph, const CleanUp& options);

}  // namespace lamina
