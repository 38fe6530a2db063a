// From a convolution's weight as the file has it, to the rows of a matrix.
#pragma once

#include "backends/cpu/conv.h"
#include "backends/cpu/conv_phases.h"

namespace lamina::cpu {

/// The offset in the weight of each row of a phase's matrix, for the first output channel.
std::vector<int64_t> weight_rows(const ConvProblem& problem, const Phase& phase);

/// The count of groups after joining neighbours that are too narrow to fill a vector.
int64_t joined_groups(const Lowering& lowering, const ConvProblem& problem);

/// The packing for a weight with the file's groups, given one for `problem.groups` of them.
/// A joined group has the file's along its diagonal, and zeros elsewhere.
Packing with_groups_joined(const ConvProblem& problem, Packing packing);

}  // namespace lamina::cpu
