// Any convolution as one or more sweeps of the same simple form.
#pragma once

#include <array>
#include <vector>

#include "ops/geometry.h"

namespace lamina::cpu {

/// Along one axis: output `first_output + j output_step` reads input `j input_step + offset(t)` for
/// each tap t, for j from 0 to `count`.
struct Sweep {
  /// The tap's index in the kernel.
  int64_t index(int64_t tap) const { return first_index + tap * index_step; }
  int64_t offset(int64_t tap) const { return first_offset + tap * offset_step; }

  int64_t first_output = 0;
  int64_t output_step = 1;
  int64_t count = 1;
  int64_t input_step = 1;
  int64_t taps = 0;
  int64_t first_index = 0;
  int64_t index_step = 1;
  int64_t first_offset = 0;
  int64_t offset_step = 1;
};

struct Phase {
  int64_t pixels() const { return sweeps[0].count * sweeps[1].count * sweeps[2].count; }
  int64_t taps() const { return sweeps[0].taps * sweeps[1].taps * sweeps[2].taps; }

  std::array<Sweep, 3> sweeps;
};

/// The one phase of a plain convolution. With `trim`, a short kernel loses the taps at its ends
/// that never meet the input, as on a map of one pixel.
Phase plain_phase(const Geometry& geometry, bool trim);

/// One for each remainder of an output's position by the stride, with just the taps that land
/// there: no product with a zero is computed, and each output is written once. A phase may have no
/// pixels, or no taps.
std::vector<Phase> transposed_phases(const Geometry& geometry);

// Without dilation, all phases of a transposed axis can read the same inputs. They are then one
// plain axis, whose output j in phase p is output `first_gathered + j stride + p` if that exists.

WindowAxis as_gathering(const WindowAxis& transposed);

inline int64_t first_gathered(const WindowAxis& transposed) {
  return -(transposed.pad_begin % transposed.stride);
}

/// The place in the kernel of a tap of one phase's plain window. Negative if its weight is zero. A
/// convolution that is not transposed is its own one phase.
int64_t kernel_index(const Geometry& geometry, bool transposed, const std::array<int64_t, 3>& phase,
                     const std::array<int64_t, 3>& tap);

}  // namespace lamina::cpu
