#include "backends/cpu/conv_phases.h"

#include <algorithm>
#include <numeric>

namespace lamina::cpu {
namespace {

Sweep plain_sweep(const WindowAxis& axis, bool trim) {
  int64_t first = 0;
  int64_t end = axis.kernel;
  // Each way of trimming has its own packing, of which a long kernel would have one for each size.
  if (trim && axis.kernel <= 3) {
    end -= end > 1 && axis.position(0, end - 1) >= axis.input ? 1 : 0;
    first += end > 1 && axis.position(axis.output - 1, 0) < 0 ? 1 : 0;
  }
  return {.count = axis.output,
          .input_step = axis.stride,
          .taps = end - first,
          .first_index = first,
          .first_offset = axis.position(0, first),
          .offset_step = axis.dilation};
}

/// Sweep r has the taps with `tap dilation` = r modulo the stride, whatever the padding. So the
/// weights are packed the same way for every size of input.
std::vector<Sweep> transposed_sweeps(const WindowAxis& axis) {
  std::vector<Sweep> sweeps;
  sweeps.reserve(axis.stride);
  for (int64_t remainder = 0; remainder < axis.stride; ++remainder) {
    const int64_t first = ((remainder - axis.pad_begin) % axis.stride + axis.stride) % axis.stride;
    sweeps.push_back(
        {first, axis.stride, divide_up(std::max<int64_t>(axis.output - first, 0), axis.stride)});
  }
  const int64_t period = axis.stride / std::gcd(axis.stride, axis.dilation);
  for (int64_t tap = 0; tap < std::min(period, axis.kernel); ++tap) {
    Sweep& sweep = sweeps[tap * axis.dilation % axis.stride];
    sweep.taps = divide_up(axis.kernel - tap, period);
    sweep.first_index = tap;
    sweep.index_step = period;
    sweep.first_offset = (sweep.first_output - axis.position(0, tap)) / axis.stride;
    sweep.offset_step = -period * axis.dilation / axis.stride;
  }
  return sweeps;
}

}  // namespace

Phase plain_phase(const Geometry& geometry, bool trim) {
  return {{plain_sweep(geometry.depth(), trim), plain_sweep(geometry.height(), trim),
           plain_sweep(geometry.width(), trim)}};
}

std::vector<Phase> transposed_phases(const Geometry& geometry) {
  const std::vector<Sweep> heights = transposed_sweeps(geometry.height());
  const std::vector<Sweep> widths = transposed_sweeps(geometry.width());
  std::vector<Phase> phases;
  phases.reserve(geometry.depth().stride * heights.size() * widths.size());
  for (const Sweep& depth : transposed_sweeps(geometry.depth())) {
    for (const Sweep& height : heights) {
      for (const Sweep& width : widths) {
        phases.push_back({{depth, height, width}});
      }
    }
  }
  return phases;
}

WindowAxis as_gathering(const WindowAxis& transposed) {
  const int64_t kernel = divide_up(transposed.kernel, transposed.stride);
  return {.input = transposed.input,
          .output = divide_up(transposed.output - first_gathered(transposed), transposed.stride),
          .kernel = kernel,
          .pad_begin = kernel - 1 - transposed.pad_begin / transposed.stride};
}

int64_t kernel_index(const Geometry& geometry, bool transposed, const std::array<int64_t, 3>& phase,
                     const std::array<int64_t, 3>& tap) {
  int64_t index = 0;
  for (size_t at = 0; at < 3; ++at) {
    const WindowAxis& axis = geometry.axes[at];
    const int64_t last = divide_up(axis.kernel, axis.stride) - 1;
    const int64_t along = transposed ? phase[at] + (last - tap[at]) * axis.stride : tap[at];
    if (along < 0 || along >= axis.kernel) {
      return -1;
    }
    index = index * axis.kernel + along;
  }
  return index;
}

}  // namespace lamina::cpu
