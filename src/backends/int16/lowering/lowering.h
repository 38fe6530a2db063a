// From the normal form to the integer program.
#pragma once

#include "backends/int16/lowering/linear.h"
#include "backends/int16/settings.h"

namespace lamina::int16 {

/// Marks a Concat whose parts have one scale, which a model's own of int16 has not.
constexpr const char* kIntegerAttribute = "int16_scaled";

/// Leaves `Layer`, `Conversion`, views and Concat, and the nodes that have no integer form. The
/// state is written last. With `fuse`, a layer takes in the constants, pooling and activation that
/// follow it.
void lower_to_integers(Graph& graph, const Facts& facts, const Settings& settings, Store& store,
                       bool fuse);

}  // namespace lamina::int16
