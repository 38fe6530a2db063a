#include "backends/cpu/line_scheme.h"

#include "backends/cpu/conv_phases.h"

namespace lamina::cpu {

LineScheme::LineScheme(const ConvProblem& problem, int64_t variant)
    : axis(variant % 3),
      others{axis == 0 ? 1 : 0, axis == 2 ? 1 : 2},
      points(variant / 3),
      window(problem.geometry) {
  for (size_t at = 0; problem.op.transposed && at < 3; ++at) {
    phases[at] = window.axes[at].stride;
    window.axes[at] = as_gathering(window.axes[at]);
  }
  const int64_t length = divide_up(line().kernel, line().stride);
  int64_t pieces = 0;
  for (int64_t candidate = 2; candidate <= std::min(length, points - 3); ++candidate) {
    const int64_t outputs = points + 1 - candidate;
    if (pieces == 0 || divide_up(length, candidate) * size < pieces * outputs) {
      pieces = divide_up(length, candidate);
      taps = candidate;
      size = outputs;
    }
  }
  strands = pieces * line().stride;
  spacing = pieces * line().dilation;
  tiles = line().output / (spacing * size) * spacing +
          std::min(line().output % (spacing * size), spacing);
  const WindowAxis& width = window.width();
  shares_pixels = axis != 2 && width.kernel > width.stride && width.dilation == 1;
}

bool LineScheme::fits(const ConvProblem& problem, int64_t axis) {
  const auto is_dilated = [](const WindowAxis& along) { return along.dilation > 1; };
  const WindowAxis& along = problem.geometry.axes[axis];
  return along.kernel > along.stride &&
         (problem.op.transposed ? std::ranges::none_of(problem.geometry.axes, is_dilated)
                                : along.stride == 1 || along.dilation == 1);
}

LineCell LineScheme::phase(int64_t index) const {
  return {index / phases[2] / phases[1], index / phases[2] % phases[1], index % phases[2]};
}

LineCell LineScheme::first_tap(int64_t strand) const {
  const int64_t inner = window.axes[others[1]].kernel;
  LineCell tap{};
  tap[others[0]] = strand / inner / strands;
  tap[others[1]] = shares_pixels ? strand % inner : strand / strands % inner;
  tap[axis] = shares_pixels ? strand / inner % strands : strand % strands;
  return tap;
}

}  // namespace lamina::cpu
