#include "backends/cpu/conv_weights.h"

namespace lamina::cpu {

std::vector<int64_t> weight_rows(const ConvProblem& problem, const Phase& phase) {
  const Geometry& geometry = problem.geometry;
  const int64_t channel_stride =
      geometry.taps() * (problem.op.transposed ? problem.group_outputs() : 1);
  std::vector<int64_t> rows;
  rows.reserve(phase.taps() * problem.group_inputs());
  const auto& [depth, height, width] = phase.sweeps;
  for (int64_t z = 0; z < depth.taps; ++z) {
    for (int64_t y = 0; y < height.taps; ++y) {
      const int64_t line = depth.index(z) * geometry.height().kernel + height.index(y);
      for (int64_t x = 0; x < width.taps; ++x) {
        const int64_t tap = line * geometry.width().kernel + width.index(x);
        for (int64_t channel = 0; channel < problem.group_inputs(); ++channel) {
          rows.push_back(channel * channel_stride + tap);
        }
      }
    }
  }
  return rows;
}

int64_t joined_groups(const Lowering& lowering, const ConvProblem& problem) {
  // Joining allocates, which a run must not.
  if (problem.groups == 1 || !lowering.builder.graph().constant(problem.node.inputs[1])) {
    return problem.groups;
  }
  int64_t joined = std::max<int64_t>(lowering.kernels.lanes / problem.group_outputs(), 1);
  while (problem.groups % joined != 0) {
    --joined;
  }
  return problem.groups / joined;
}

Packing with_groups_joined(const ConvProblem& problem, Packing packing) {
  const int64_t joined = problem.op.groups / problem.groups;
  if (joined == 1) {
    return packing;
  }
  // In either kind of weight, the first axis runs through all groups and the second through one.
  const int64_t rows = problem.op.transposed ? problem.inputs : problem.outputs;
  const int64_t group_rows = rows / problem.op.groups;
  const int64_t row_floats = (problem.op.transposed ? problem.outputs : problem.inputs) /
                             problem.op.groups * problem.geometry.taps();

  packing.pack = [=, pack = packing.pack](const float* from, float* to, Team& team) {
    std::vector<float> wide(rows * row_floats * joined, 0);
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(from + row * row_floats, row_floats,
                  wide.begin() + (row * joined + row / group_rows % joined) * row_floats);
    }
    pack(wide.data(), to, team);
  };
  return packing;
}

}  // namespace lamina::cpu
