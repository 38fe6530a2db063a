// How Winograd's method along one axis cuts a convolution into tiles.
//
// A tile takes n inputs to m outputs of r taps. The taps of a longer kernel are dealt out in turn
// to several strands of r, which count as further channels, as do the taps along the other axes.
// The taps of a strand lie apart, and so do the outputs of a tile: its neighbours fill the gaps.
// Dilation only widens them, and a stride only multiplies the strands. A transposed convolution is
// a plain one for each phase of its stride, all on the same transformed inputs.
#pragma once

#include "backends/cpu/conv.h"

namespace lamina::cpu {

/// Along depth, height and width.
using LineCell = std::array<int64_t, 3>;

/// The distance between neighbours along each axis of a dense block.
inline LineCell pitches_of(const Geometry& geometry, int64_t WindowAxis::* size) {
  return {geometry.height().*size * geometry.width().*size, geometry.width().*size, 1};
}

/// Only `tiles` depends on the input's size, so a weight has at most one packing for each axis and
/// number of points.
struct LineScheme {
  /// Its first output, in `window`.
  struct Tile {
    int64_t image;
    LineCell cell;
  };

  LineScheme(const ConvProblem& problem, int64_t variant);

  static int64_t variant_of(int64_t axis, int64_t points) { return points * 3 + axis; }
  static bool fits(const ConvProblem& problem, int64_t axis);

  const WindowAxis& line() const { return window.axes[axis]; }
  int64_t phase_count() const { return phases[0] * phases[1] * phases[2]; }
  LineCell phase(int64_t index) const;

  /// The strands of all axes, in the order of the weights' rows.
  int64_t all_strands() const { return window.taps() / line().kernel * strands; }

  /// Where one of those begins in the window.
  LineCell first_tap(int64_t strand) const;

  int64_t all_tiles(int64_t batch) const {
    return batch * window.output_pixels() / line().output * tiles;
  }

  /// Tiles go along the width first.
  template <class Visitor>
  void for_each_tile(Range range, const Visitor& visit) const {
    LineCell counts{window.depth().output, window.height().output, window.width().output};
    counts[axis] = tiles;
    LineCell place{};
    int64_t image = range.first;
    for (size_t at = 3; at-- > 0;) {
      place[at] = image % counts[at];
      image /= counts[at];
    }
    for (int64_t index = 0; index < range.count; ++index) {
      Tile tile{image, place};
      int64_t& along = tile.cell[axis];
      along += spacing == 1 ? along * (size - 1) : along / spacing * spacing * (size - 1);
      visit(index, tile);
      image += next_index(place, counts) ? 0 : 1;
    }
  }

  int64_t axis;
  /// The two other axes.
  std::array<int64_t, 2> others;
  int64_t points;
  /// What each phase computes, as a plain convolution.
  Geometry window;
  LineCell phases{1, 1, 1};
  /// Of one strand.
  int64_t taps = 0;
  /// The outputs of a tile, and the distance from one to the next.
  int64_t size = 0;
  int64_t spacing = 0;
  int64_t strands = 0;
  int64_t tiles = 0;
  /// Whether tiles that are side by side read the same transformed pixels, each at its own offset.
  bool shares_pixels = false;
};

}  // namespace lamina::cpu
