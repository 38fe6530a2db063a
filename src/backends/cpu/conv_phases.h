// Any convolution as one or more sweeps of the same simple form.
#pragma once

#include <array>
#include <vector>

#include "ops/geometry.h"

namespace lamina::cpu {

/// Along one axis: output `first_output + j output_step` reads input `j input_step + offset` for
/// each tap, for j from 0 to `count`.
struct Sweep {
  struct Tap {
    /// Its index in the kernel.
    int64_t index;
    int64_t offset;
  };

  int64_t first_output = 0;
  int64_t output_step = 1;
  int64_t count = 1;
  int64_t input_step = 1;
  std::vector<Tap> taps;
};

struct Phase {
  int64_t pixels() const { return sweeps[0].count * sweeps[1].count * sweeps[2].count; }
  int64_t taps() const {
    return std::ssize(sweeps[0].taps) * std::ssize(sweeps[1].taps) * std::ssize(sweeps[2].taps);
  }

  std::array<Sweep, 3> sweeps;
};

/// A plain convolution has one phase. A transposed one has one for each remainder of an output's
/// position by the stride, with just the taps that land there: no product with a zero is computed,
/// and each output is written once. A phase may have no pixels, or no taps.
std::vector<Phase> make_phases(const Geometry& geometry, bool transposed);

}  // namespace lamina::cpu
