// The loops of one action, in C.
#pragma once

#include "backends/int16/c/text.h"
#include "backends/int16/stage.h"

namespace lamina::int16 {

/// The types and functions that the loops use. Each is left out unless asked for.
std::string c_helpers(bool has_layers, bool has_pwls);

/// The body of a function that copies `from` to `to`.
std::string c_body(const Move& move);

/// The body of a function that gives its count of clamps. It reads the pointers `x0`, `x1` and so
/// on, a matrix as `weights` and `biases`, and `pwl`; it writes `sums` and `narrowed`.
std::string c_body(const Evaluation& evaluation);

}  // namespace lamina::int16
