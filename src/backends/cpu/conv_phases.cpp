#include "backends/cpu/conv_phases.h"

#include <algorithm>

namespace lamina::cpu {
namespace {

std::vector<Sweep> plain_sweeps(const WindowAxis& axis) {
  Sweep sweep{.count = axis.output, .input_step = axis.stride};
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    sweep.taps.push_back({tap, axis.position(0, tap)});
  }
  return {sweep};
}

/// Sweep r has the taps with `tap dilation` = r modulo the stride, whatever the padding. So the
/// weights are packed the same way for every size of input.
std::vector<Sweep> transposed_sweeps(const WindowAxis& axis) {
  std::vector<Sweep> sweeps;
  for (int64_t remainder = 0; remainder < axis.stride; ++remainder) {
    const int64_t first = ((remainder - axis.pad_begin) % axis.stride + axis.stride) % axis.stride;
    sweeps.push_back(
        {first, axis.stride, divide_up(std::max<int64_t>(axis.output - first, 0), axis.stride)});
  }
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    Sweep& sweep = sweeps[tap * axis.dilation % axis.stride];
    sweep.taps.push_back({tap, (sweep.first_output - axis.position(0, tap)) / axis.stride});
  }
  return sweeps;
}

}  // namespace

std::vector<Phase> make_phases(const Geometry& geometry, bool transposed) {
  const auto sweeps_of = transposed ? transposed_sweeps : plain_sweeps;
  std::vector<Phase> phases;
  for (const Sweep& depth : sweeps_of(geometry.depth())) {
    for (const Sweep& height : sweeps_of(geometry.height())) {
      for (const Sweep& width : sweeps_of(geometry.width())) {
        phases.push_back({{depth, height, width}});
      }
    }
  }
  return phases;
}

}  // namespace lamina::cpu
