// From an epilogue to what the interpreter runs.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace lamina::cpu {

/// Expands the activations that are not native, turns small powers into products, and gives each
/// instruction a register.
Routine make_routine(const Epilogue& epilogue, int operand_count);

}  // namespace lamina::cpu
