// Operators that draw random numbers.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace lamina {

/// Makes what the graph's bound operators draw, run after run, follow from the seed.
void seed_random_operators(Graph& graph, std::uint64_t seed);

/// A list of float32 from a normal distribution about zero, which follows from the seed alone.
Tensor normal_table(std::uint64_t seed, std::int64_t size, double deviation);

}  // namespace lamina
