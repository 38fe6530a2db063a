// Copies between any two layouts. Concat, Pad and every change of layout are made of these.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/layout.h"
#include "backends/cpu/tasks.h"
#include "ops/pad.h"
#include "runtime/plan.h"

namespace lamina::cpu {

/// The part of a tensor that starts `index` along an axis.
Placement advanced(Placement placement, size_t axis, int64_t index, DType dtype);

class Copy {
 public:
  /// The tensor is not empty, and the two places share no element.
  Copy(const Kernels& kernels, const TensorType& type, const Placement& from, const Placement& to);

  void operator()(const Frame& frame) const;

 private:
  struct Axis {
    int64_t size = 1;
    int64_t from = 0;
    int64_t to = 0;
  };

  void copy_plane(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const;

  Address from_;
  Address to_;
  int64_t element_size_;
  /// Set if columns are adjacent in the result, and rows in the source.
  decltype(Kernels::transpose) transpose_ = nullptr;
  Axis rows_;
  Axis columns_;
  Pieces row_pieces_;
  Pieces column_pieces_;
  int64_t planes_ = 1;
  Walk from_planes_;
  Walk to_planes_;
};

/// The copies, in order, that pad `from` into `to`. `filler` holds the constant mode's element.
std::vector<Copy> padding_copies(const Kernels& kernels, const TensorType& type, Placement from,
                                 const Placement& to, std::span<const PadAmount> amounts,
                                 PadMode mode, Address filler);

}  // namespace lamina::cpu
