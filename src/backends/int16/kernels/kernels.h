// The vector kernels. Each gives how many of its results it clamped.
#pragma once

#include "backends/cpu/isa.h"
#include "backends/int16/pwl.h"

namespace lamina::int16 {

/// sums[r][o] = clamp32(biases[o] + the sum of weights[o][k] x[r][k]), for one panel.
struct PanelProduct {
  const int16_t* x;
  int64_t x_stride;
  int64_t rows;
  const int16_t* panel;
  const int32_t* biases;
  int64_t pairs;
  /// No sum of this many pairs, from a multiple of it on, leaves 32 bits.
  int64_t safe_pairs;
  int32_t* sums;
  int64_t sums_stride;
};

/// sums[i] = clamp32(biases[i] + the sum of w[t][i] x[t][i]).
struct LaneProduct {
  const int16_t* x;
  int64_t x_stride;
  const int16_t* w;
  int64_t w_stride;
  int64_t terms;
  const int32_t* biases;
  int64_t count;
  int32_t* sums;
};

/// They read and write whole vectors, so all arrays reach to a multiple of `Matrix::kPanel`.
struct Kernels {
  int64_t (*multiply_panel)(const PanelProduct&);
  int64_t (*multiply_lanes)(const LaneProduct&);
  int64_t (*apply_pwl)(const Pwl::Table&, const int32_t* sums, int16_t* results, int64_t count);
  /// The largest magnitude.
  int64_t (*peak)(const int16_t* x, int64_t count);
};

Kernels make_kernels(cpu::Isa isa);

}  // namespace lamina::int16
