// How the right-hand matrix of a product is packed, and how a product is cut into tasks.
#pragma once

#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {

/// A matrix of [taps, depth] rows, cut across into panels that are each stored row by row. A panel
/// is `Kernels::panel_vectors` wide; the last may be narrower or one vector wider, and is filled up
/// with zeros. A matrix of very few columns is stored column by column instead.
class Panels {
 public:
  Panels(const Kernels& kernels, int64_t taps, int64_t depth, int64_t columns,
         bool may_be_narrow = true);

  int64_t taps() const { return taps_; }
  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t count() const { return count_; }
  bool is_narrow() const { return narrow_; }
  int64_t floats() const { return offset(narrow_ ? columns_ : round_up(columns_, lanes_)); }

  /// The columns of a range of panels.
  Range columns(Range panels) const;

  /// The floats in each row of a panel.
  int64_t width(int64_t panel) const { return round_up(columns({panel, 1}).count, lanes_); }

  /// Where the panel that starts at this column does.
  int64_t offset(int64_t column) const { return column * taps_ * depth_; }

  /// Packs one panel into the matrix at `to`. Row r of column c is `from[rows[r] + c stride]`.
  void pack(int64_t panel, const float* from, std::span<const int64_t> rows, int64_t stride,
            float* to) const;

  /// The same, where row r of column c is `from[r row_stride + c column_stride]`.
  void pack_strided(int64_t panel, const float* from, int64_t row_stride, int64_t column_stride,
                    float* to) const;

  /// The kernel that reads this packing.
  decltype(Kernels::multiply) multiply;

 private:
  int64_t taps_;
  int64_t depth_;
  int64_t columns_;
  int64_t lanes_;
  int64_t panel_columns_;
  bool narrow_;
  int64_t count_;
  decltype(Kernels::transpose) transpose_;
};

/// An estimate for multiplying [rows, depth] by each of some packed matrices of [depth, columns],
/// on a core that starts two vector multiply-adds in each cycle.
double panel_cycles(const Kernels& kernels, int64_t matrices, int64_t rows, int64_t depth,
                    int64_t columns);

/// The same for a narrow matrix, where lanes run along the depth.
double narrow_cycles(const Kernels& kernels, int64_t rows, int64_t depth, int64_t columns);

/// Packs each of some matrices that lie at any strides, one after the other.
void pack_strided_matrices(const Panels& panels, const float* from, const Walk& matrices,
                           int64_t row_stride, int64_t column_stride, float* to, Team& team);

/// For dense matrices of [depth, columns], or of [columns, depth] if `transposed`.
Packing pack_matrices(const Panels& panels, int64_t matrices, bool transposed);

/// Tasks that are each a block of rows by a range of panels.
class Blocking {
 public:
  struct Task {
    Range rows;
    Range columns;
    /// The first column of the task that follows, if it needs other weights.
    std::optional<int64_t> next_column;
  };

  /// For one of `products` alike, whose tasks all run together.
  Blocking(const Lowering& lowering, const Panels& panels, int64_t rows, int64_t products);

  int64_t count() const { return rows_.count() * panel_ranges_.count(); }
  int64_t most_rows() const { return rows_.size(); }
  /// Whether they leave the cache between one block of rows and the next.
  bool streams_weights() const { return streams_; }
  Task operator[](int64_t index) const;

 private:
  Panels panels_;
  Pieces rows_;
  Pieces panel_ranges_;
  /// Whether each thread should have its own weights and share the rows, or the other way round.
  bool by_columns_ = false;
  bool streams_;
};

}  // namespace lamina::cpu
