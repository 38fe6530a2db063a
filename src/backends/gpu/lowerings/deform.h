// What the lowerings of deformable convolution and of its gradients share. See deform.kernel.
#pragma once

#include "backends/gpu/lowerings/product.h"
#include "ops/deform_conv.h"

namespace lamina::gpu {

/// Its name gives the rows and columns of a group.
struct DeformTile {
  static constexpr int kStage = 4;

  int threads() const { return across * down; }
  int all_rows() const { return down * rows; }
  int all_quads() const { return across * quads; }

  std::string_view name;
  int rows;
  int quads;
  int across;
  int down;
};

/// Every device has the threads and the shared memory for each.
constexpr DeformTile kNarrowDeformTile{"64x16", 4, 1, 4, 16};
constexpr DeformTile kSquareDeformTile{"64x64", 4, 2, 8, 16};
constexpr DeformTile kWideDeformTile{"64x128", 8, 2, 16, 8};
constexpr DeformTile kTallDeformTile{"128x64", 8, 2, 8, 16};

/// A weight as one matrix, with those of its groups along the diagonal.
struct DeformMatrix {
  /// The most quads of lines that a tile of that many columns has weights in.
  int64_t most_line_quads(int64_t tile_columns) const;

  /// For a dense weight in which these lead from line to line and from column to column.
  Packing packing(int64_t taps, int64_t line_pitch, int64_t column_pitch) const;

  int64_t groups;
  int64_t group_lines;
  int64_t group_columns;
};

/// One node of any of the three operators.
struct Deformation {
  Deformation(const Node& given, const Facts& facts);

  /// Whether the kernels' coordinates can hold it.
  bool is_within_reach(const Facts& facts) const;

  bool splits_quads() const;
  int64_t taps() const { return sizes.geometry.taps(); }
  /// Of all the output's images.
  int64_t pixels() const { return sizes.batch * sizes.geometry.output_pixels(); }

  /// With input channels as lines, and the other way round.
  DeformMatrix matrix() const;
  DeformMatrix transposed_matrix() const;

  /// The trips that a thread's loops take to stage that many samples and multiply them.
  int64_t stage_trips(int64_t samples) const { return 2 + (splits_quads() ? 5 * samples : 0); }

  /// A call with the data, the offsets, the mask and all that deform.kernel needs but a tile.
  Call start_call(std::string_view kernel, Lowering& lowering, StepWriter& step,
                  const DeformMatrix& weights) const;

  const Node& node;
  const DeformOperator& op;
  DeformSizes sizes;
};

void set_tile(Call& call, const DeformTile& tile);

/// Binds a tensor of four axes by its elements, and passes its strides as NAME_pitches.
void bind_maps(Call& call, const std::string& name, const Array& maps);

Family deform_filter_gradient_family();
Family deform_data_gradients_family();

}  // namespace lamina::gpu
