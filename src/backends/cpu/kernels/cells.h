// The kernels of recurrent cells.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "ops/recurrent.h"

namespace lamina::cpu {

/// One step of one sequence. Whole vectors are read from the sums and written to the states, so
/// each needs room for one beyond its end.
struct CellStep {
  const Recurrent* op = nullptr;
  int64_t direction = 0;
  int64_t units = 0;
  /// This direction's, as the file has them. Either may be null.
  const float* bias = nullptr;
  const float* peepholes = nullptr;
  /// The products of the input and of the hidden state with their weights, gate after gate.
  const float* from_input = nullptr;
  const float* from_state = nullptr;
  /// For a GRU, the sums that the last gate takes in place of `from_state`.
  const float* from_reset = nullptr;
  float* hidden = nullptr;
  /// An LSTM's cell state, or a GRU's hidden state after the reset.
  float* cell = nullptr;
  /// Takes a copy of the new hidden state. May be null.
  float* output = nullptr;
};

struct CellKernels {
  /// By `Recurrent::Cell`.
  std::array<void (*)(const CellStep&), 3> advance{};
  /// Applies a GRU's reset gate to the hidden state.
  void (*reset)(const CellStep&) = nullptr;
  /// A plain product with one tap, whose weights lie as [column][k] at any alignment.
  decltype(Kernels::multiply) multiply_unpacked = nullptr;
};

CellKernels cell_kernels(Isa isa);

}  // namespace lamina::cpu
