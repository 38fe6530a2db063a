// What Winograd's method does in one dimension as in two. Tiles of the input are transformed, each
// of their positions is one matrix product, and the products are transformed back.
#pragma once

#include "backends/cpu/lookahead.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {

/// The transformed weights: for each chunk of columns, a packed matrix for each position. That is
/// the order in which they are read.
class TileWeights {
 public:
  /// The most floats across a panel.
  static constexpr int64_t kWidestPanel = 80;

  /// One row of one panel, at the first position.
  struct Row {
    int64_t matrix;
    int64_t index;
    Range columns;
    /// The floats that it has, with the zeros that fill it up.
    int64_t width;
    float* to;
    int64_t position_stride;
  };

  /// The products of a chunk should stay in cache until they are transformed.
  TileWeights(const Kernels& kernels, int64_t positions, int64_t depth, int64_t columns,
              int64_t chunk_columns, bool may_be_narrow = false);

  int64_t positions() const { return positions_; }
  int64_t depth() const { return panels_.depth(); }
  int64_t floats() const { return positions_ * panels_.floats(); }
  int64_t chunk_count() const { return chunks_.count(); }
  Range columns(int64_t chunk) const { return panels_.columns(chunks_[chunk]); }

  /// The floats across a chunk, and where its first matrix starts.
  int64_t width(int64_t chunk) const { return round_up(columns(chunk).count, lanes_); }
  int64_t offset(int64_t chunk) const { return panels_.offset(columns(chunk).first * positions_); }

  /// From a chunk's matrix at one position to the next.
  int64_t matrix_floats(int64_t chunk) const {
    return panels_.is_narrow() ? panels_.floats() : panels_.offset(width(chunk));
  }

  const Panels& panels() const { return panels_; }

  /// Has `fill` write each row of several such weights that follow each other.
  void pack(float* to, int64_t matrices, Team& team, FunctionRef<void(const Row&)> fill) const;

 private:
  static constexpr int64_t kMostPositions = 64;

  void pack_narrow(Row row, FunctionRef<void(const Row&)> fill) const;

  int64_t positions_;
  int64_t lanes_;
  Panels panels_;
  Pieces chunks_;
};

/// Takes blocks of tiles through their products.
class TileProducts {
 public:
  /// In a block whose rows overlap. Its ends are transformed twice, so it is longer than others.
  static constexpr int64_t kOverlapTiles = 24;

  /// The products of a block with a chunk of one of its group's matrices.
  struct Result {
    int64_t group;
    int64_t matrix;
    Range tiles;
    Range columns;
    const float* products;
    int64_t tile_stride;
    int64_t position_stride;
  };

  /// Where a block's transformed inputs go: a row for each tile at each position. A row has room
  /// for a vector beyond its depth.
  struct Inputs {
    int64_t group;
    Range tiles;
    float* to;
    int64_t tile_stride;
    int64_t position_stride;
    /// With an overlap, the transform lays the rows out itself, and lists those of the first
    /// position here, as [taps][tiles].
    const float** rows;
  };

  /// For rows that come in `taps` parts, each of which starts `step` floats after that of the tile
  /// before it in a line.
  struct Overlap {
    int64_t taps;
    int64_t step;
    int64_t line_tiles;
  };

  /// Each group has its own inputs, which go through `matrices` weights.
  TileProducts(const Lowering& lowering, StepBuilder& step, const TileWeights& weights,
               int64_t tiles, int64_t groups = 1, int64_t matrices = 1,
               const std::optional<Overlap>& overlap = {});

  /// Its items are tiles. It is used if the weights need no fetching.
  void look_ahead(const InputLookahead& lookahead) {
    lookahead_ = streams_ ? InputLookahead() : lookahead;
  }

  void operator()(const Frame& frame, const float* weights,
                  FunctionRef<void(const Inputs&)> transform,
                  FunctionRef<void(const Result&)> finish) const;

 private:
  int threads_;
  TileWeights layout_;
  int64_t groups_;
  int64_t matrices_;
  int64_t taps_;
  Pieces blocks_;
  int64_t input_width_;
  bool streams_;
  InputLookahead lookahead_;
  /// At the start of a thread's scratch: its last block, and the table of that block's rows.
  int64_t header_bytes_ = 0;
  /// Floats from one position to the next in a block's transformed inputs, and in its products.
  int64_t input_positions_ = 0;
  int64_t product_positions_ = 0;
};

}  // namespace lamina::cpu
