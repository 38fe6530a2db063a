// Operators that draw random numbers.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace lamina {

/// Makes what the graph's bound operators draw, run after run, follow from the seed.
void seed_random_operators(Graph& graph, std::uint64_t seed);

}  // namespace lamina
