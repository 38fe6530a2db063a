// The kernel of MaxPool with indices. The other windows' kernels are in `Kernels`.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace lamina::cpu {

/// Where a line's maxima lie in the input. An index is that of the plane plus that of the cell.
struct WindowIndices {
  /// The cell at the start of the window's first line, even if that is padding.
  int64_t first_cell = 0;
  /// Cells from one tap to the next along the depth and the height, and from one pixel to the next.
  std::array<int64_t, 3> steps{};
  int64_t height_taps = 1;
  int64_t first_plane = 0;
  /// Below 2^31.
  int64_t plane_cells = 0;
  int64_t* output = nullptr;
  int64_t pixel_stride = 0;
  int64_t channel_stride = 0;
};

using IndexedMaxPool = void (*)(const WindowLine& line, const WindowIndices& indices);

IndexedMaxPool indexed_max_pool(Isa isa);

}  // namespace lamina::cpu
